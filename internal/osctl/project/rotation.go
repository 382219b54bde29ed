package project

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/keelson-os/keelson/internal/osctl/secrets"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// standbySuffix follows a person's name on the key that is trusted, but does not sign, during a rotation.
const standbySuffix = "+"

// NewSigningKey makes the person another key, and returns the rotation to it, which has yet to begin.
func (p *Project) NewSigningKey() (secrets.Rotation, secrets.Key, error) {
	r := secrets.Rotation{What: []secrets.Subject{secrets.SigningKey}}
	old, err := p.key()
	if err == nil {
		r.Person, _, err = p.Person()
	}
	if err != nil {
		return r, secrets.Key{}, err
	}
	if _, taken := p.Cluster.Trust.People[r.Person+standbySuffix]; taken {
		return r, secrets.Key{}, fmt.Errorf("a rotation lists your second key as %s%s, and trust.people in %s has someone of that name; rename them", r.Person, standbySuffix, p.File)
	}
	key, err := secrets.AddKey(p.Cluster.Name)
	if err == nil {
		r.OldKey, r.NewKey = old.Public(), key.Public()
	}
	return r, key, err
}

// EnterPhase stores secrets that are in a rotation, brings the file's trust section
// in line with them, and returns the project as it is then. The secrets go first:
// they say what the file should be, so calling this again with them mends a cut between the two.
func (p *Project) EnterPhase(s *secrets.Secrets) (*Project, error) {
	trust, err := p.Trust()
	if err != nil {
		return nil, err
	}
	before, err := os.ReadFile(p.File)
	if err != nil {
		return nil, err
	}
	trust = rotatedTrust(trust, s)
	after, err := editTrust(before, p.Cluster.Trust, trust, s.Rotation)
	if err == nil {
		_, err = config.Parse(p.File, after)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot bring the trust section of %s in line with the rotation:\n%w", p.File, err)
	}
	if err := p.seal(s, trust, true); err != nil {
		return nil, err
	}
	if !bytes.Equal(before, after) {
		if err := p.save(after); err != nil {
			return nil, err
		}
	}
	return Open(p.File)
}

func rotatedTrust(trust config.Trust, s *secrets.Secrets) config.Trust {
	r := s.Rotation
	if r.Has(secrets.MachineCA) {
		trust.MachineCAs = slices.Clone(trust.MachineCAs)
		if r.Phase == secrets.PhaseDrop {
			trust.MachineCAs = slices.DeleteFunc(trust.MachineCAs, func(key string) bool { return identity.SameKey(key, r.OldMachineCA) })
		}
		for _, key := range s.MachineCAs() {
			if !identity.ListsKey(trust.MachineCAs, key) {
				trust.MachineCAs = append(trust.MachineCAs, key)
			}
		}
	}
	if r.Has(secrets.SigningKey) {
		signing, standby := r.NewKey, r.OldKey
		if r.Phase == secrets.PhaseTrust {
			signing, standby = standby, signing
		}
		trust.People = maps.Clone(trust.People)
		trust.People[r.Person] = config.Person{Role: config.AccessAdmin, Key: signing}
		trust.People[r.Person+standbySuffix] = config.Person{Role: config.AccessAdmin, Key: standby}
		if r.Phase == secrets.PhaseDrop {
			delete(trust.People, r.Person+standbySuffix)
		}
	}
	return trust
}

// editTrust leaves out machine CAs if the file does, as they then follow from the secrets.
func editTrust(text []byte, was, want config.Trust, r *secrets.Rotation) (_ []byte, err error) {
	if len(was.MachineCAs) > 0 && !slices.Equal(was.MachineCAs, want.MachineCAs) {
		text, err = config.SetMachineCAs(text, want.MachineCAs)
	}
	if !r.Has(secrets.SigningKey) {
		return text, err
	}
	for _, name := range []string{r.Person, r.Person + standbySuffix} {
		switch person, wanted := want.People[name]; {
		case err != nil, person == was.People[name]:
		case wanted:
			text, err = config.SetPerson(text, name, person)
		default:
			text, err = config.RemovePerson(text, name)
		}
	}
	return text, err
}
