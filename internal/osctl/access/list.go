package access

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// Grant is a person's role, as the file or any node has it. Scripts rely on the JSON.
type Grant struct {
	Name        string        `json:"name"`
	Role        config.Access `json:"role"`
	Fingerprint string        `json:"fingerprint"`
	InFile      bool          `json:"inFile"`
	// Nodes are those that answered, and have it.
	Nodes []string `json:"nodes"`
}

// List returns the grants by name, and the nodes that told theirs. An error may come with some.
func List(ctx context.Context, p *project.Project, router *reach.Router, nodes []string) (grants []Grant, answered []string, err error) {
	trust, err := p.Trust()
	if err != nil {
		return nil, nil, err
	}
	held := make([]map[string]config.Person, len(nodes))
	err = reach.Each(nodes, func(i int, node string) error {
		err := router.Call(ctx, node, func(c *client.Client) error {
			trust, _, err := heldTrust(ctx, c)
			held[i] = trust.People
			return err
		})
		if errors.Is(err, client.ErrBlank) {
			return nil
		}
		return err
	})
	find := func(name string, person config.Person) *Grant {
		key, _ := identity.ParsePublicKey(person.Key) // A later release's kind of key has no fingerprint here.
		g := Grant{Name: name, Role: person.Role, Fingerprint: identity.Fingerprint(key), Nodes: []string{}}
		i, found := slices.BinarySearchFunc(grants, g, func(a, b Grant) int {
			return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Role, b.Role), cmp.Compare(a.Fingerprint, b.Fingerprint))
		})
		if !found {
			grants = slices.Insert(grants, i, g)
		}
		return &grants[i]
	}
	for name, person := range trust.People {
		find(name, person).InFile = true
	}
	for i, people := range held {
		if people != nil {
			answered = append(answered, nodes[i])
		}
		for name, person := range people {
			g := find(name, person)
			g.Nodes = append(g.Nodes, nodes[i])
		}
	}
	return grants, answered, err
}
