package faults

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/anishathalye/porcupine"
)

const checkTimeout = 5 * time.Minute

// Check returns all that is wrong with the history. It draws a key that is not linearizable, as KEY.html in dir.
func (h History) Check(dir string) error {
	var errs []error
	for _, key := range slices.Sorted(maps.Keys(h.Final)) {
		errs = append(errs, h.checkKept(key), h.checkLinearizable(key, dir), h.checkWatch(key))
	}
	return errors.Join(errs...)
}

// checkKept finds nothing that Porcupine would not, but names the write.
func (h History) checkKept(key string) error {
	for _, o := range h.Operations {
		if o.Key == key && o.Outcome == Written && !strings.HasPrefix(h.Final[key], o.result()) {
			return fmt.Errorf("%s: the write %s was acknowledged at %v, and is lost", key, o.Token, o.Return)
		}
	}
	return nil
}

func (h History) checkLinearizable(key, dir string) error {
	const end = math.MaxInt64 / 2
	operations := []porcupine.Operation{{Input: Operation{Outcome: Read, List: h.Final[key]}, Call: end + 1, Return: end + 2}}
	for _, o := range h.Operations {
		if o.Key != key || o.Outcome == Unknown && !strings.HasPrefix(h.Final[key], o.result()) {
			continue
		}
		if o.Outcome == Unknown {
			// It may have taken effect long after its client gave up.
			o.Return = end
		}
		operations = append(operations, porcupine.Operation{ClientId: o.Client, Input: o, Call: int64(o.Call), Return: int64(o.Return)})
	}
	result, info := porcupine.CheckOperationsVerbose(model, operations, checkTimeout)
	if result == porcupine.Ok {
		return nil
	}
	picture := filepath.Join(dir, key+".html")
	return errors.Join(fmt.Errorf("%s: Porcupine finds the history %s; see %s", key, strings.ToLower(string(result)), picture),
		porcupine.VisualizePath(model, info, picture))
}

// checkWatch demands every write once and in order, and nothing that was later undone.
func (h History) checkWatch(key string) error {
	var last string
	for _, e := range h.Events {
		if e.Key != key {
			continue
		}
		switch gained := length(e.List) - length(last); {
		case !strings.HasPrefix(h.Final[key], e.List):
			return fmt.Errorf("%s: the watch showed a list of %d that did not last", key, length(e.List))
		case gained < 0, gained != 1 && !e.Relisted:
			return fmt.Errorf("%s: the watch went from a list of %d to one of %d", key, length(last), length(e.List))
		}
		last = e.List
	}
	if last != h.Final[key] {
		return fmt.Errorf("%s: the watch stopped at a list of %d, of %d", key, length(last), length(h.Final[key]))
	}
	return nil
}
