package config

import "reflect"

// SetMachineCAs returns the file with other keys in trust.machineCAs. Comments and the encoding are kept.
func SetMachineCAs(data []byte, keys []string) ([]byte, error) {
	return setValue(data, path{"trust", "machineCAs"}, reflect.ValueOf(keys))
}

// SetTrustID returns the file with trust.id set. Comments and the encoding are kept.
func SetTrustID(data []byte, id string) ([]byte, error) {
	return setValue(data, path{"trust", "id"}, reflect.ValueOf(id))
}

// SetPerson returns the file with a person added to trust.people, or replaced
// there. Comments and the encoding are kept.
func SetPerson(data []byte, name string, person Person) ([]byte, error) {
	return setValue(data, path{"trust", "people", name}, reflect.ValueOf(person))
}

// RemovePerson returns the file without an entry of trust.people. Comments and the encoding are kept.
func RemovePerson(data []byte, name string) ([]byte, error) {
	src, err := readForEdit(data)
	if err != nil {
		return nil, err
	}
	return src.set(path{"trust", "people", name}, nil)
}

func setValue(data []byte, p path, value reflect.Value) ([]byte, error) {
	src, err := readForEdit(data)
	if err != nil {
		return nil, err
	}
	tree, err := toTree(value)
	if err != nil {
		return nil, err
	}
	return src.set(p, tree)
}
