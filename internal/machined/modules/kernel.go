package modules

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/internal/machined/wait"
)

// module has no file if it is built into the kernel.
type module struct{ name, file string }

// declares looks for a parameter that has no file in sysfs.
func (m module) declares(parameter string) bool {
	data, _ := os.ReadFile(m.file) // One that is built in has only what sysfs shows.
	parameter = strings.ReplaceAll(parameter, "-", "_")
	return bytes.Contains(data, []byte("parmtype="+parameter+":")) || bytes.Contains(data, []byte("parm="+parameter+":"))
}

// kernel is all that a keeper does outside sysfs.
type kernel struct {
	// resolve returns the modules that name needs, and then its own.
	resolve func(ctx context.Context, name string) ([]module, error)
	load    func(ctx context.Context, name string, parameters []string) error
	// unload takes out one module, and none of those that it needed.
	unload func(name string) error
}

var linux = kernel{
	resolve: func(ctx context.Context, name string) ([]module, error) {
		out, err := runModprobe(ctx, "--show-depends", "--", name)
		if _, refused := errors.AsType[*exec.ExitError](err); err != nil && !refused {
			return nil, err
		}
		if chain := parseChain(out, name); err == nil && len(chain) > 0 {
			return chain, nil
		}
		// Parts of the kernel that can never be modules, such as printk, have parameters too.
		if own := strings.ReplaceAll(name, "-", "_"); unix.Access(filepath.Join("/sys/module", own), unix.F_OK) == nil {
			return []module{{name: own}}, nil
		}
		return nil, wait.Fault("this image has no kernel module %s; correct the name, or build an image with KERNEL_MODULES=%[1]s", name)
	},
	load: func(ctx context.Context, name string, parameters []string) error {
		out, err := runModprobe(ctx, append([]string{"--", name}, parameters...)...)
		if _, refused := errors.AsType[*exec.ExitError](err); refused {
			return wait.Fault("the kernel refuses module %s (%s); check its parameters, and see: osctl logs kernel", name, strings.TrimPrefix(out, "modprobe: ERROR: "))
		}
		return err
	},
	unload: unload,
}

// parseChain leaves out the modules that name only likes to have loaded after it.
func parseChain(out, name string) (chain []module) {
	for line := range strings.Lines(out) {
		switch words := strings.Fields(line); {
		case len(words) < 2:
		case words[0] == "builtin":
			chain = append(chain, module{name: words[1]})
		case words[0] == "insmod":
			chain = append(chain, module{strings.ReplaceAll(strings.TrimSuffix(filepath.Base(words[1]), ".ko"), "-", "_"), words[1]})
		}
	}
	if own := slices.IndexFunc(chain, func(m module) bool { return m.name == strings.ReplaceAll(name, "-", "_") }); own >= 0 {
		return chain[:own+1]
	}
	return chain
}

// linkKinds names the links of the modules that are not named for theirs.
var linkKinds = map[string]string{"bonding": "bond", "8021q": "vlan"}

// unload spares a module with links that are up, or with devices. The kernel counts
// neither as a use, and would take them away with it.
func unload(name string) error {
	links, err := netlink.LinkList()
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return err
	}
	for _, link := range append(links, podLinks()...) {
		if (link.Type() == name || link.Type() == linkKinds[name]) && link.Attrs().Flags&net.FlagUp != 0 {
			return fmt.Errorf("link %s is up", link.Attrs().Name)
		}
	}
	if devices, _ := filepath.Glob(filepath.Join("/sys/module", name, "drivers/*/*/driver")); len(devices) > 0 {
		return errors.New("it drives a device")
	}
	if err := unix.DeleteModule(name, unix.O_NONBLOCK); !errors.Is(err, unix.ENOENT) {
		return err
	}
	return nil
}

// podLinks passes over a pod that goes meanwhile.
func podLinks() (links []netlink.Link) {
	paths, _ := filepath.Glob("/run/netns/*")
	for _, path := range paths {
		namespace, err := netns.GetFromPath(path)
		if err != nil {
			continue
		}
		if handle, err := netlink.NewHandleAt(namespace, unix.NETLINK_ROUTE); err == nil {
			more, _ := handle.LinkList()
			links = append(links, more...)
			handle.Close()
		}
		_ = namespace.Close()
	}
	return links
}
