package graph

import (
	"context"
	"fmt"
	"reflect"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"

	"github.com/keelson-os/keelson/internal/machined/wait"
)

const (
	namespace = "node"
	// only is the ID of a kind's one resource.
	only = "node"
)

// Info describes a kind.
type Info struct {
	// Name is the plural that `osctl get` takes.
	Name string
	// Awaited completes "waiting for" when Need finds nothing. A kind with
	// several resources has a %s for the ID.
	Awaited string
	// Sensitive keeps the content from the API.
	Sensitive bool
	// Shared lets several controllers write resources of the kind, each its own.
	Shared bool
}

// Described is a kind of any type.
type Described interface{ Describe() Info }

// Kinds lists a controller's inputs or outputs.
type Kinds []Described

// Kind is a type of resource. Values are shared between readers, so nobody may
// change one after it is set.
type Kind[T any] Info

// Describe implements Described.
func (k Kind[T]) Describe() Info { return Info(k) }

// Reader is a Tx inside a controller, and the Graph outside one.
type Reader interface {
	get(resource.Pointer) (resource.Resource, error)
	list(resource.Kind) (resource.List, error)
}

func pointer(kind, id string) resource.Metadata {
	return resource.NewMetadata(namespace, kind, id, resource.VersionUndefined)
}

// Get returns the kind's one resource.
func (k Kind[T]) Get(r Reader) (T, bool) { return k.GetID(r, only) }

// GetID returns one of several resources.
func (k Kind[T]) GetID(r Reader, id string) (T, bool) {
	res, err := r.get(pointer(k.Name, id))
	if state.IsNotFoundError(err) {
		var zero T
		return zero, false
	}
	must(err)
	return res.(*item[T]).value, true
}

// Need is Get with a wait.Error for a resource that is not there.
func (k Kind[T]) Need(r Reader) (T, error) {
	value, ok := k.Get(r)
	if !ok {
		return value, wait.For("%s", k.Awaited)
	}
	return value, nil
}

// NeedID is GetID with a wait.Error for a resource that is not there.
func (k Kind[T]) NeedID(r Reader, id string) (T, error) {
	value, ok := k.GetID(r, id)
	if !ok {
		return value, wait.For(k.Awaited, id)
	}
	return value, nil
}

// List returns all resources of the kind, by ID.
func (k Kind[T]) List(r Reader) map[string]T {
	list, err := r.list(pointer(k.Name, ""))
	must(err)
	values := make(map[string]T, len(list.Items))
	for _, res := range list.Items {
		values[res.Metadata().ID()] = res.(*item[T]).value
	}
	return values
}

// Set writes the kind's one resource. An equal value wakes nobody.
func (k Kind[T]) Set(tx *Tx, value T) { k.SetID(tx, only, value) }

// SetID writes one of several resources.
func (k Kind[T]) SetID(tx *Tx, id string, value T) {
	if old, ok := k.GetID(tx, id); ok && reflect.DeepEqual(old, value) {
		return
	}
	tx.graph.write(k.Name, func() error {
		return tx.runtime.Modify(context.Background(), &item[T]{meta: pointer(k.Name, id)}, func(res resource.Resource) error {
			res.(*item[T]).value = value
			return nil
		})
	})
}

// Delete removes the kind's one resource, if it is there.
func (k Kind[T]) Delete(tx *Tx) { k.DeleteID(tx, only) }

// DeleteID removes one of several resources, if it is there.
func (k Kind[T]) DeleteID(tx *Tx, id string) {
	if _, ok := k.GetID(tx, id); ok {
		tx.graph.write(k.Name, func() error { return tx.runtime.Destroy(context.Background(), pointer(k.Name, id)) })
	}
}

// must stands where the state, which is in memory, can fail only because a
// controller touched what it did not declare or does not own.
func must(err error) {
	if err != nil {
		panic(fmt.Errorf("graph: %w", err))
	}
}

type item[T any] struct {
	meta  resource.Metadata
	value T
}

func (i *item[T]) Metadata() *resource.Metadata { return &i.meta }
func (i *item[T]) Spec() any                    { return i.value }
func (i *item[T]) DeepCopy() resource.Resource  { return &item[T]{meta: i.meta, value: i.value} }
