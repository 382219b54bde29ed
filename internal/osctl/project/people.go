package project

import (
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/keelson-os/keelson/internal/osctl/secrets"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// SetPeople gives the cluster file these people, keeps its comments, and returns the project as it is then.
func (p *Project) SetPeople(people map[string]config.Person) (*Project, error) {
	text, err := os.ReadFile(p.File)
	if err != nil {
		return nil, err
	}
	text, err = p.editPeople(text, people)
	if err == nil {
		_, err = config.Parse(p.File, text)
	}
	if err != nil {
		return nil, fmt.Errorf("%s was left alone, as it would not be valid:\n%w", p.File, err)
	}
	if err := p.save(text); err != nil {
		return nil, err
	}
	return Open(p.File)
}

// editPeople also writes out what follows from the secrets, which only admins can open.
func (p *Project) editPeople(text []byte, people map[string]config.Person) ([]byte, error) {
	was := p.Cluster.Trust
	whole, err := p.Trust()
	if err == nil && was.ID == "" {
		text, err = config.SetTrustID(text, whole.ID)
	}
	if err == nil && len(was.MachineCAs) == 0 {
		text, err = config.SetMachineCAs(text, whole.MachineCAs)
	}
	for _, name := range slices.Sorted(maps.Keys(people)) {
		if err == nil && people[name] != was.People[name] {
			text, err = config.SetPerson(text, name, people[name])
		}
	}
	for name := range was.People {
		if _, stays := people[name]; err == nil && !stays {
			text, err = config.RemovePerson(text, name)
		}
	}
	return text, err
}

// Standby returns the name of the person's second key, if they are in the middle of rotating theirs.
func (p *Project) Standby(person string) (name string, rotating bool) {
	s, err := p.Secrets()
	return person + standbySuffix, err == nil && s.Rotation.Has(secrets.SigningKey) && s.Rotation.Person == person
}

// AbandonSigningKey ends the rotation that Standby has found. Going on with it would make that person an admin again.
func (p *Project) AbandonSigningKey() error {
	return p.editSecrets(func(s *secrets.Secrets) { s.Rotation = nil })
}

// SecretsFor returns the secrets document that goes with what a node holds, whatever the cluster
// file says of it. It returns nil if there is none, as when the node is in another phase of a rotation.
func (p *Project) SecretsFor(trust document.Trust, settings document.Settings) *document.Secrets {
	docs := Documents{Trust: new(document.Trust), Settings: &settings}
	if p.addSecrets(&docs) != nil || docs.Trust.Rotations != trust.Rotations || docs.Trust.KubernetesCA != trust.KubernetesCA || docs.Trust.EtcdCA != trust.EtcdCA {
		return nil
	}
	return docs.Secrets
}
