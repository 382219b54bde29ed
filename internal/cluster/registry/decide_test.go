package registry

import (
	"reflect"
	"testing"

	"github.com/keelson-os/keelson/internal/machined/resources"
)

func record(key string, generation uint64) resources.Record {
	return resources.Record{Version: recordVersion, Key: []byte(key), Generation: generation}
}

func TestAdmit(t *testing.T) {
	for name, c := range map[string]struct {
		held, offered resources.Record
		stored        bool
		refusal       *resources.Refusal
	}{
		"the first machine":                    {resources.Record{}, record("a", 1), true, nil},
		"the same machine again":               {record("a", 2), record("a", 2), true, nil},
		"the same machine, overtaken":          {record("a", 3), record("a", 2), false, nil},
		"another machine, the same config":     {record("a", 2), record("b", 2), false, &resources.Refusal{Generation: 3}},
		"a wiped machine, an old config":       {record("a", 5), record("b", 1), false, &resources.Refusal{Generation: 6}},
		"another machine, a newer config":      {record("a", 2), record("b", 3), true, nil},
		"a removed machine":                    {Bury(record("a", 2)), record("a", 2), false, &resources.Refusal{Generation: 1003, Removed: true}},
		"removed while it held a newer config": {Bury(record("a", 2)), record("a", 3), false, &resources.Refusal{Generation: 1003, Removed: true}},
		"removed and wiped, a newer config":    {Bury(record("a", 2)), record("b", 3), true, nil},
		"a removed machine, a newer config":    {Bury(record("a", 2)), record("a", 1003), true, nil},
		"removed before it ever joined":        {Bury(resources.Record{}), record("a", 1), false, &resources.Refusal{Generation: 2, Removed: true}},
		"no key does not match a tombstone":    {Bury(record("a", 2)), record("", 2), false, &resources.Refusal{Generation: 3, Removed: true}},
		"removed twice keeps its generation":   {Bury(Bury(record("a", 4))), record("b", 4), false, &resources.Refusal{Generation: 5, Removed: true}},
	} {
		want := c.held
		if c.stored {
			want = c.offered
		}
		if next, refusal := Admit(c.held, c.offered); !reflect.DeepEqual(next, want) || !reflect.DeepEqual(refusal, c.refusal) {
			t.Errorf("%s: got %+v and %+v, want %+v and %+v", name, next, refusal, want, c.refusal)
		}
	}
}
