package apply

import (
	"testing"

	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

func TestAMoveWaitsEvenOnAServerThatIsNotReady(t *testing.T) {
	have := &held{settings: document.Settings{Spec: config.Node{Roles: config.AllRoles()}}}
	want := have.settings
	want.Servers = []document.Server{{Name: "cp1", Address: "192.0.2.21"}}
	for links, held := range map[*config.Links]bool{{"lan": {MTU: 9000}}: true, new(config.Links(nil)): false} {
		want.Spec.Links = *links
		docs := project.Documents{Settings: &want}
		n := &node{name: "cp2", docs: docs, sight: sight{have: have}, update: planSettings(goal{docs: docs}, have)}
		if now, _ := due(append(turns("cp1 disturbed"), n.turn())); (len(now) == 0) != held {
			t.Errorf("with the links %v, these go now: %v", *links, now)
		}
	}
}
