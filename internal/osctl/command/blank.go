package command

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// addBlankFlags lets a command reach nodes that are not as the file says yet.
func addBlankFlags(cmd *cobra.Command) {
	cmd.Flags().StringSlice("claim", nil, "the code on a blank node's console, as `NODE=CODE`; may be repeated")
	cmd.Flags().StringSlice("at", nil, "where a node is for now, as `NODE=ADDRESS`; may be repeated")
}

// blankFlags returns a nil map for a flag that the command lacks.
func blankFlags(cmd *cobra.Command, p *project.Project) (at map[string]string, claims map[string]identity.ClaimCode, err error) {
	if cmd.Flag("at") == nil {
		return nil, nil, nil
	}
	if at, err = nodePairs(cmd, p, "at", "ADDRESS"); err != nil {
		return nil, nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(at)) {
		// A zone is of no use in the file, which all nodes read, but is here.
		if _, err := netip.ParseAddr(strings.Trim(at[name], "[]")); err != nil && config.ValidateEndpoint(at[name]) != nil {
			return nil, nil, cli.Usagef("--at %s: %q is neither an IP address nor a host name; write one such as 192.0.2.11", name, at[name])
		}
	}
	if cmd.Flag("claim") == nil {
		return at, nil, nil
	}
	codes, err := nodePairs(cmd, p, "claim", "CODE")
	if err != nil {
		return nil, nil, err
	}
	claims = map[string]identity.ClaimCode{}
	for _, name := range slices.Sorted(maps.Keys(codes)) {
		if claims[name], err = identity.ParseClaimCode(codes[name]); err != nil {
			return nil, nil, cli.Usagef("--claim %s: %w", name, err)
		}
	}
	return at, claims, nil
}

func nodePairs(cmd *cobra.Command, p *project.Project, flag, what string) (map[string]string, error) {
	values, err := cmd.Flags().GetStringSlice(flag)
	if err != nil {
		return nil, err
	}
	found, err := pairs("--"+flag, what, values)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(found)) {
		if _, err := p.Node(name); err != nil {
			return nil, cli.Usagef("--%s: %w", flag, err)
		}
	}
	return found, nil
}
