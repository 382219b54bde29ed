package project

import "github.com/keelson-os/keelson/internal/stamp"

// AnyNode stands for a node's name in the claim code of media that all nodes boot. No node can have it.
const AnyNode = ""

// Stamp returns what goes on the media of a node, or of AnyNode.
func (p *Project) Stamp(node string) (stamp.Stamp, error) {
	code, err := p.ClaimCode(node)
	return stamp.Stamp{ClaimCode: code, Links: p.Cluster.Nodes[node].Links}, err
}
