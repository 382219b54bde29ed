package long

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/osctl/apply"
	"github.com/keelson-os/keelson/internal/provision"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

// configOutcomes lists a node's history as "GENERATION OUTCOME REASON" lines.
func configOutcomes(c *harness.Cluster, node string) string {
	var history struct {
		Nodes []struct{ Configs []apply.Record }
	}
	c.Must(json.Unmarshal([]byte(c.Osctl("history", "-n", node, "-o", "json")), &history))
	var lines []string
	for _, r := range history.Nodes[0].Configs {
		lines = append(lines, strings.TrimSpace(fmt.Sprintln(r.Generation, r.Outcome, r.Reason)))
	}
	return strings.Join(lines, "\n")
}

// strandNode gives the first machine an address in a subnet that nobody reaches, in place of its own.
func strandNode(c *harness.Cluster, node string) {
	card := config.LinkMatch{MAC: provision.Machine{ID: 1}.MAC().String()}
	c.EditNode(node, func(n *config.Node) {
		n.Links = config.Links{"lan": {Match: card, Addresses: onSubnet(netip.MustParseAddr("192.0.2.7"))}}
	})
}

// cutWhileStranded cuts the power once the node has lost its address, long before it would go back.
func cutWhileStranded(c *harness.Cluster, node string) {
	seen := len(c.Console(node))
	run := c.Start("apply-config", "--try-timeout", "1h")
	c.WaitConsole(node, seen, `192\.0\.2\.7`)
	c.Cut(node)
	run.Kill()
}

func TestALostAddressComesBack(t *testing.T) {
	const node = "etcd1"
	c := harness.Create(t, harness.Options{Etcd: 1, Flags: []string{"--dhcp"}})
	strandNode(c, node)

	c.Run(t, "ByItself", func(_ *testing.T, c *harness.Cluster) {
		c.Refuses(`the change was undone.*did not reach the node`, "apply-config", "--try-timeout", "15s", "--timeout", c.Patience.String())
		c.Must(harness.Match(`(?s)yes +voter.*config drift.*links\.lan.*generation 2 was undone`, c.Osctl("status")))
	})
	c.Run(t, "AfterAPowerCut", func(_ *testing.T, c *harness.Cluster) {
		cutWhileStranded(c, node)
		c.PowerOn(node)
		c.WaitReady()
		c.Must(harness.Match(`undone the node went down during the trial$`, configOutcomes(c, node)))
	})
	c.Run(t, "AndAGoodOneStays", func(_ *testing.T, c *harness.Cluster) {
		leased, static := c.Machine(node).Address, c.SpareAddress(node, 0)
		c.EditNode(node, func(n *config.Node) {
			n.Address, n.Links = static.String(), config.Links{"lan": {Match: n.Links["lan"].Match, Addresses: onSubnet(static)}}
		})
		c.Apply("--at", node+"="+leased)
		c.Cut(node)
		c.PowerOn(node)
		c.WaitReady()
		waitLinks(c, node, "only the static address", func(links kernelLinks) bool { return links.holdAlone("lan", static) })
	})
}

// TestALockedNodeHasTheLinksThatItKept boots without its TPM's key, and so with only the links on META.
func TestALockedNodeHasTheLinksThatItKept(t *testing.T) {
	const node = "etcd1"
	c := harness.Create(t, harness.Options{QEMU: true, Etcd: 1, Blank: true, Flags: []string{"--boot", "iso", "--secure-boot", "--tpm"}})
	c.Patience = 6 * time.Minute
	c.EditNode(node, func(n *config.Node) { n.Encryption = config.EncryptionTPM })
	c.Apply()
	strandNode(c, node)
	cutWhileStranded(c, node)
	c.Must(os.RemoveAll(filepath.Join(filepath.Dir(c.Machine(node).Disk), "tpm")))
	c.PowerOn(node)
	c.WaitWaiting(node, `locked.*osctl unlock`)
}

func TestABadAPIServerFlagIsUndone(t *testing.T) {
	c := harness.Create(t, harness.Options{ControlPlanes: 2})
	others := c.PIDs("cp2")
	setFlags := func(args map[string]string) {
		c.Edit(func(file *config.Cluster) {
			for name, n := range file.Nodes {
				n.APIServer.Args, n.Labels = args, map[string]string{"tried": fmt.Sprint(len(args))}
				file.Nodes[name] = n
			}
		})
	}

	c.Run(t, "AtTheFirstControlPlane", func(t *testing.T, c *harness.Cluster) {
		setFlags(map[string]string{"no-such-flag": "1"})
		c.Refuses(`(?s)cp1: the change was undone.*no-such-flag.*cp2: left unchanged`, "apply-config", "--timeout", c.Patience.String())
		if status := c.Status("cp1"); !status.Ready || status.Generation != 1 {
			t.Errorf("cp1 is not back: %+v", status)
		}
		c.Must(askAPIServer(c, netip.MustParseAddr(c.Machine("cp1").Address)))
		c.Must(harness.Match(`^1 applied$`, configOutcomes(c, "cp2")))
		if now := c.PIDs("cp2")[resources.APIServer]; now != others[resources.APIServer] {
			t.Error("the apiserver of cp2 was restarted")
		}
		if label, set := c.Node("cp1").Labels["tried"]; set {
			t.Errorf("the label beside the flag stayed, as %q", label)
		}
		c.WaitLogged("released the disruption key", "cp1", "cp1")
	})
	c.Run(t, "AGoodOneReachesAll", func(t *testing.T, c *harness.Cluster) {
		setFlags(map[string]string{"event-ttl": "2h", "v": "1"})
		c.Must(harness.Match(`event-ttl: .*\[restarts apiserver\]`, c.Osctl("apply-config", "--dry-run")))
		c.Apply()
		now := c.PIDs("cp2")
		restarted := slices.DeleteFunc(slices.Collect(maps.Keys(now)), func(name string) bool { return now[name] == others[name] })
		if !slices.Contains(restarted, resources.APIServer) || slices.Contains(restarted, resources.Etcd) || slices.Contains(restarted, resources.Kubelet) {
			t.Errorf("cp2 restarted %v", restarted)
		}
		if label := c.Node("cp2").Labels["tried"]; label != "2" {
			t.Errorf("the label is %q", label)
		}
	})
}

// TestAControlPlaneThatNeverGetsReadyGoesBack uses one without a member, which holds the key all the same.
func TestAControlPlaneThatNeverGetsReadyGoesBack(t *testing.T) {
	c := harness.Create(t, harness.Options{Etcd: 1})
	c.Osctl("cluster", "add", "cp1", "--roles", "control-plane")
	c.Apply()
	// It runs, where nobody looks for it.
	c.EditNode("cp1", func(n *config.Node) { n.APIServer.Args = map[string]string{"secure-port": "7443"} })
	run := c.Start("apply-config", "--health-timeout", "45s", "--timeout", c.Patience.String())
	c.WaitWaiting("cp1", `apiserver`)
	c.Refuses(`cp1 is not back from a change of its config`, "restart", "etcd", "-n", "etcd1")
	run.WaitRefusal(`cp1: the change was undone.*after 45s the node was still waiting for .*apiserver`)
	c.WaitLogged("released the disruption key", "cp1", "cp1")
	c.WaitReady()
}

const keepAlive = "net.ipv4.tcp_keepalive_time"

func setKeepAlive(c *harness.Cluster, value string) {
	c.Edit(func(file *config.Cluster) {
		for name, n := range file.Nodes {
			n.Sysctls = map[string]string{keepAlive: value}
			file.Nodes[name] = n
		}
	})
}

func keepAliveOf(c *harness.Cluster, node string) string {
	for _, sysctls := range harness.Get[map[string]string](c, node, "sysctls") {
		return sysctls[keepAlive]
	}
	return ""
}

func TestChangesOfVoters(t *testing.T) {
	voters := []string{"etcd1", "etcd2", "etcd3"}
	c := harness.Create(t, harness.Options{Etcd: len(voters)})

	c.Run(t, "StagedWaitsForABoot", func(t *testing.T, c *harness.Cluster) {
		setKeepAlive(c, "601")
		c.Apply("--mode", "staged", "-n", "etcd1")
		c.Osctl("restart", "machined", "-n", "etcd1")
		if got := keepAliveOf(c, "etcd1"); got == "601" {
			t.Error("staged settings hold before a boot")
		}
		c.Osctl("reboot", "-n", "etcd1")
		if got := keepAliveOf(c, "etcd1"); got != "601" {
			t.Errorf("after a boot the sysctl is %q", got)
		}
	})
	c.Run(t, "ABadFlagIsUndone", func(_ *testing.T, c *harness.Cluster) {
		c.EditNode("etcd1", func(n *config.Node) { n.Etcd.Args = map[string]string{"no-such-flag": "1"} })
		c.Refuses(`etcd1: the change was undone.*no-such-flag`, "apply-config", "--timeout", c.Patience.String())
		c.EditNode("etcd1", func(n *config.Node) { n.Etcd.Args = nil })
		c.WaitVoters(voters...)
	})
	c.Run(t, "AChangeWaitsForTheKey", func(_ *testing.T, c *harness.Cluster) {
		c.Osctl("shutdown", "-n", "etcd3")
		setKeepAlive(c, "602")
		c.Refuses(`not its turn yet.*etcd3`, "apply-config", "-n", "etcd1", "--timeout", "15s")
		c.PowerOn("etcd3")
		c.WaitReady()
		c.Apply()
	})
	c.Run(t, "OneOfTwoOperatorsWins", func(t *testing.T, c *harness.Cluster) { twoOperators(t, c, voters) })
}

func twoOperators(t *testing.T, c *harness.Cluster, nodes []string) {
	outcomes := map[string]chan error{}
	files := map[string]string{}
	for _, value := range []string{"701", "702"} {
		setKeepAlive(c, value)
		text, err := os.ReadFile(c.File())
		files[value] = filepath.Join(c.Dir, value+".yaml")
		c.Must(err)
		c.Must(os.WriteFile(files[value], text, 0o600))
	}
	for value, file := range files {
		outcome := make(chan error, 1)
		outcomes[value] = outcome
		go func() {
			_, err := c.TryOsctl("apply-config", "-f", file)
			outcome <- err
		}()
	}
	winner, won, lost := "701", <-outcomes["701"], <-outcomes["702"]
	if won != nil {
		winner, won, lost = "702", lost, won
	}
	c.Must(won)
	c.Must(harness.Match(`(?s)someone else applied.*signed by admin.*`+keepAlive+`: "`+winner+`" -> "70`, fmt.Sprint(lost)))
	for _, node := range nodes {
		if got := keepAliveOf(c, node); got != winner {
			t.Errorf("%s has %s, and %s won", node, got, winner)
		}
	}
}
