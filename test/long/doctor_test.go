package long

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/internal/artifact"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/osctl/doctor"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

// examine runs osctl doctor once. It has to exit with 1 if it finds anything, and else with 0.
func examine(t *testing.T, c *harness.Cluster) []doctor.Finding {
	t.Helper()
	out, err := c.TryOsctl("doctor", "-o", "json")
	var report struct{ Findings []doctor.Finding }
	if json.Unmarshal([]byte(out), &report) != nil || report.Findings == nil {
		t.Fatalf("no report in %q: %v", out, err)
	}
	exit, _ := errors.AsType[*exec.ExitError](err)
	if found := len(report.Findings) > 0; found != (err != nil) || found && (exit == nil || exit.ExitCode() != 1) {
		t.Fatalf("wrong exit status for %+v: %v", report.Findings, err)
	}
	return report.Findings
}

// checkDiagnosis wants, from one run, the cause first and no finding of any other check: that would be a symptom.
func checkDiagnosis(t *testing.T, c *harness.Cluster, check, nodes, cause string) doctor.Finding {
	t.Helper()
	findings := examine(t, c)
	c.Must(diagnosed(findings, check, nodes, cause))
	t.Logf("%+v", findings)
	return findings[0]
}

// awaitDiagnosis is for a fault that takes time to come about.
func awaitDiagnosis(t *testing.T, c *harness.Cluster, check, nodes, cause string) doctor.Finding {
	t.Helper()
	var findings []doctor.Finding
	c.Eventually("the diagnosis", func() error {
		findings = examine(t, c)
		return diagnosed(findings, check, nodes, cause)
	})
	t.Logf("%+v", findings)
	return findings[0]
}

func diagnosed(findings []doctor.Finding, check, nodes, cause string) error {
	if len(findings) == 0 || slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Check != check }) {
		return fmt.Errorf("want only findings of the %s check, got %+v", check, findings)
	}
	return errors.Join(harness.Match("^("+nodes+")$", strings.Join(findings[0].Nodes, ",")), harness.Match(cause, findings[0].Cause))
}

// follow runs the command of a finding as it stands.
func follow(t *testing.T, c *harness.Cluster, f doctor.Finding) string {
	t.Helper()
	return c.Osctl(strings.Fields(f.Command)[1:]...)
}

func checkNoFinding(t *testing.T, c *harness.Cluster) {
	t.Helper()
	for range 20 {
		if findings := examine(t, c); len(findings) > 0 {
			t.Fatalf("findings on a healthy cluster: %+v", findings)
		}
	}
}

func awaitNoFinding(t *testing.T, c *harness.Cluster) {
	t.Helper()
	c.Eventually("no finding", func() error {
		if findings := examine(t, c); len(findings) > 0 {
			return fmt.Errorf("%+v", findings)
		}
		return nil
	})
}

type stagedFault struct {
	name string
	// stage makes the fault, checks the diagnosis, and mends it.
	stage func(*testing.T, *harness.Cluster)
}

func stageFaults(t *testing.T, c *harness.Cluster, faults []stagedFault) {
	c.Patience = 3 * time.Minute
	c.Run(t, "Healthy", checkNoFinding)
	for _, fault := range faults {
		c.Run(t, fault.name, func(t *testing.T, c *harness.Cluster) {
			fault.stage(t, c)
			awaitNoFinding(t, c)
		})
	}
}

func TestDoctorOnEtcd(t *testing.T) {
	stageFaults(t, harness.Create(t, harness.Options{Etcd: 3}), []stagedFault{
		{"PeerPortBlocked", peerPortBlocked}, {"WrongNameserver", wrongNameserver}, {"UnknownName", unknownName},
		{"DeadMember", deadMember}, {"TwoDeadMembers", twoDeadMembers}, {"Partition", cutOffMember},
		{"CrashLoop", etcdCrashLoop}, {"Drift", editedFile}, {"WipedNode", wipedMember},
		{"FailingBackups", failingBackups}, {"DamagedCertificate", damagedCertificate}, {"VersionSkew", versionSkew},
		{"UndoneFlag", undoneFlag}, {"AsAReader", asAReader},
	})
}

func peerPortBlocked(t *testing.T, c *harness.Cluster) {
	open := c.DropPort("etcd2", unix.IPPROTO_TCP, 2380)
	checkDiagnosis(t, c, "ports", "etcd2", `TCP port 2380 \(etcd's peer port\) is blocked from etcd1, etcd3 to etcd2`)
	openOthers := []func(){c.DropPort("etcd1", unix.IPPROTO_TCP, 2380), c.DropPort("etcd3", unix.IPPROTO_TCP, 2380)}
	for _, node := range []string{"etcd1", "etcd2", "etcd3"} {
		c.WaitWaiting(node, "quorum")
	}
	checkDiagnosis(t, c, "ports", "etcd1,etcd2,etcd3", `port 2380 .* between all nodes.* lost its quorum`)
	for _, open := range append(openOthers, open) {
		open()
	}
}

func wrongNameserver(t *testing.T, c *harness.Cluster) {
	nobody := c.SpareAddress("etcd1", 0)
	c.EditNode("etcd1", func(n *config.Node) { n.Nameservers = []netip.Addr{nobody} })
	c.Apply()
	f := checkDiagnosis(t, c, "dns", "etcd1", `No nameserver answers \(`+nobody.String())
	c.EditNode("etcd1", func(n *config.Node) { n.Nameservers = nil })
	follow(t, c, f)
}

func unknownName(t *testing.T, c *harness.Cluster) {
	c.EditNode("etcd3", func(n *config.Node) { n.Time.Servers = []string{"ntp.invalid:123"} })
	c.Apply()
	f := checkDiagnosis(t, c, "dns", "etcd3", `ntp.invalid, from time.servers, does not resolve`)
	c.EditNode("etcd3", func(n *config.Node) { n.Time.Servers = nil })
	follow(t, c, f)
}

func deadMember(t *testing.T, c *harness.Cluster) {
	c.Cut("etcd3")
	c.WaitReady("etcd1", "etcd2")
	began := time.Now()
	f := checkDiagnosis(t, c, "contact", "etcd3", `etcd3 is down.* still has its quorum, with 2 of 3`)
	if took := time.Since(began); took > 5*time.Second || f.Command != "osctl remove etcd3" {
		t.Errorf("it took %s to advise %q", took, f.Command)
	}
	c.Refuses("first on etcd3", "doctor")
	c.PowerOn("etcd3")
}

func twoDeadMembers(t *testing.T, c *harness.Cluster) {
	c.Cut("etcd1", "etcd2")
	c.WaitWaiting("etcd3", "quorum")
	if f := checkDiagnosis(t, c, "contact", "etcd1", `etcd1 is down.* lost its quorum`); f.Command != "osctl restore --from survivor" {
		t.Errorf("it advises %q", f.Command)
	}
	c.PowerOn("etcd1", "etcd2")
}

func cutOffMember(t *testing.T, c *harness.Cluster) {
	c.Osctl("cluster", "partition", "etcd3")
	c.WaitWaiting("etcd3", "quorum")
	checkDiagnosis(t, c, "ports", "etcd3", `network is cut between etcd3 and etcd1, etcd2`)
	c.Osctl("cluster", "heal")
}

func etcdCrashLoop(t *testing.T, c *harness.Cluster) {
	data, err := filepath.Glob(c.OnDisk("etcd2", layout.EtcdDir, "*/member"))
	if err != nil || len(data) != 1 {
		t.Fatalf("the member's data is in %q: %v", data, err)
	}
	c.Must(os.Chmod(data[0], 0))
	c.Osctl("restart", "etcd", "-n", "etcd2", "--no-wait")
	c.WaitService("etcd2", resources.Etcd, "to keep exiting", func(s resources.Status) bool { return s.Exits > 2 })
	f := checkDiagnosis(t, c, "crash-loop", "etcd2", `etcd keeps exiting: .*permission denied`)
	c.Must(harness.Match("permission denied", follow(t, c, f)))
	c.Must(os.Chmod(data[0], 0o700))
}

func editedFile(t *testing.T, c *harness.Cluster) {
	c.EditNode("etcd2", func(n *config.Node) { n.Sysctls = map[string]string{"net.core.somaxconn": "2048"} })
	follow(t, c, checkDiagnosis(t, c, "drift", "etcd2", `differs from .* in sysctls`))
}

func undoneFlag(t *testing.T, c *harness.Cluster) {
	c.EditNode("etcd1", func(n *config.Node) { n.Etcd.Args = map[string]string{"no-such-flag": "1"} })
	c.Refuses("no-such-flag", "apply-config")
	c.WaitReady()
	checkDiagnosis(t, c, "config", "etcd1", `has undone .*etcd does not start .*no-such-flag`)
	c.EditNode("etcd1", func(n *config.Node) { n.Etcd.Args = nil })
}

func asAReader(t *testing.T, c *harness.Cluster) {
	reader := c.Admit("rita", "reader")
	checkNoFinding(t, reader)
	open := c.DropPort("etcd1", unix.IPPROTO_TCP, 2379)
	checkDiagnosis(t, reader, "ports", "etcd1", `port 2379`)
	open()
}

func wipedMember(t *testing.T, c *harness.Cluster) {
	c.Osctl("cluster", "wipe", "etcd3", "--yes")
	c.WaitWaiting("etcd3", "blank")
	c.WaitReady("etcd1", "etcd2")
	follow(t, c, checkDiagnosis(t, c, "contact", "etcd3", `is blank`))
}

func failingBackups(t *testing.T, c *harness.Cluster) {
	var inTheWay []string
	for _, node := range []string{"etcd1", "etcd2", "etcd3"} {
		path := c.OnDisk(node, layout.DataDir, "lib/keelson/backups")
		c.Must(errors.Join(os.RemoveAll(path), os.WriteFile(path, nil, 0o600)))
		inTheWay = append(inTheWay, path)
	}
	c.Edit(func(file *config.Cluster) { file.Backup.Schedule = "@every 2s" })
	c.Apply()
	f := awaitDiagnosis(t, c, "backup", `etcd\d`, `backup failed .* overdue`)
	for _, path := range inTheWay {
		c.Must(os.Remove(path))
	}
	follow(t, c, f)
	c.Edit(func(file *config.Cluster) { file.Backup.Schedule = "" })
	c.Apply()
}

// damagedCertificate covers the file, as the node would replace one that was only overwritten.
func damagedCertificate(t *testing.T, c *harness.Cluster) {
	uncover := c.Cover("etcd1", harness.Get[resources.CredentialFiles](c, "etcd1", "credentials")["etcd"].Pair, []byte("damaged"))
	f := checkDiagnosis(t, c, "certificate", "etcd1", `The etcd certificate is missing or damaged`)
	uncover()
	follow(t, c, f)
}

func versionSkew(t *testing.T, c *harness.Cluster) {
	installed, err := artifact.ReadInstalled(c.InNode("etcd2", artifact.ReleaseFile))
	c.Must(err)
	installed.Version = "v99.0.0"
	newer, err := installed.Marshal()
	c.Must(err)
	uncover := c.Cover("etcd2", artifact.ReleaseFile, newer)
	c.Osctl("restart", "machined", "-n", "etcd2")
	checkDiagnosis(t, c, "version", "etcd1,etcd3", `and etcd2 runs v99.0.0`)
	uncover()
	c.Osctl("restart", "machined", "-n", "etcd2")
}

func TestDoctorOnFullDisk(t *testing.T) {
	c := harness.Create(t, harness.Options{Etcd: 1, Blank: true})
	c.Shrink("etcd1", layout.EtcdDir, 256)
	c.Apply()
	stageFaults(t, c, []stagedFault{{"Full", func(t *testing.T, c *harness.Cluster) {
		free := c.Fill("etcd1", layout.EtcdDir)
		checkDiagnosis(t, c, "disk-space", "etcd1", `The ETCD partition is full`)
		etcd := c.EtcdClient("etcd1")
		c.Eventually("etcd to fail on it", func() error {
			if _, err := etcd.Put(c.Deadline(), "large", strings.Repeat("x", 1<<20)); err == nil {
				return errors.New("it takes writes")
			}
			return nil
		})
		c.WaitService("etcd1", resources.Etcd, "to keep exiting", func(s resources.Status) bool { return s.Exits > 2 })
		f := checkDiagnosis(t, c, "disk-space", "etcd1", `The ETCD partition is full`)
		c.Must(harness.Match(layout.EtcdDir, follow(t, c, f)))
		free()
	}}})
}

// TestDoctorOnAMachine has real partitions, and a clock of its own.
func TestDoctorOnAMachine(t *testing.T) {
	ahead := time.Now().Add(3*time.Hour + 30*time.Minute).UTC().Format(time.RFC3339)
	c := harness.Create(t, harness.Options{QEMU: true, Etcd: 1, Flags: []string{"--rtc", ahead, "--no-ntp"}})
	checkDiagnosis(t, c, "clock", "etcd1", `The clock is 3h.* ahead .* No NTP server has set it`)
	c.Osctl("cluster", "ntp", "on")
	waitSynced(c)
	awaitNoFinding(t, c)
}

func TestDoctorOnKubernetes(t *testing.T) {
	c := harness.Create(t, harness.Options{ControlPlanes: 1, Workers: 1})
	// The image is loaded by hand, and so its registry is never asked.
	c.LoadDemo()
	c.RunPods(harness.DemoPod("healthy", "w1"))
	stageFaults(t, c, []stagedFault{
		{"PodNetworkBlocked", podNetworkBlocked}, {"APIPortBlocked", apiPortBlocked},
		{"RegistryDown", registryDown}, {"CrashingPod", crashingPod}, {"DeletedNode", deletedNode},
		{"BadAPIServerFlag", badAPIServerFlag},
	})
}

func TestDoctorOnOtherNetworks(t *testing.T) {
	t.Run("IPv6", func(t *testing.T) {
		c := harness.Create(t, harness.Options{ControlPlanes: 1, Workers: 1, Flags: []string{"--ip-family", "ipv6"}})
		stageFaults(t, c, []stagedFault{{"PodNetworkBlocked", podNetworkBlocked}})
	})
	t.Run("NAT", func(t *testing.T) {
		c := harness.Create(t, harness.Options{ControlPlanes: 1})
		c.Osctl("cluster", "add", "w1", "--roles", "worker", "--nat", "--bundle")
		c.WaitReady()
		checkNoFinding(t, c)
	})
}

func podNetworkBlocked(t *testing.T, c *harness.Cluster) {
	open := c.DropPort("w1", unix.IPPROTO_UDP, 8472)
	// Answers take the same port, so the end that drops cannot be told.
	checkDiagnosis(t, c, "ports", "cp1|w1", `UDP port 8472 \(the pod network\) is blocked between`)
	open()
}

func apiPortBlocked(t *testing.T, c *harness.Cluster) {
	open := c.DropPort("cp1", unix.IPPROTO_TCP, 6443)
	c.WaitWaiting("w1", "apiserver")
	checkDiagnosis(t, c, "ports", "cp1", `TCP port 6443 .* is blocked from w1 to cp1`)
	open()
}

func registryDown(t *testing.T, c *harness.Cluster) {
	pod := harness.DemoPod("pulling", "w1")
	registry := c.Machine("cp1").Address + ":5000"
	pod.Spec.Containers[0].Image = registry + "/app:1"
	c.Must(c.API().Create(c.Context(), harness.Namespace+"/pods", pod))
	awaitDiagnosis(t, c, "registry", "w1", `cannot pull from `+registry+`: it refuses the connection`)
	c.Kubectl("delete", "pod", pod.Name, "--wait=false")
}

func crashingPod(t *testing.T, c *harness.Cluster) {
	pod := harness.DemoPod("crashing", "w1")
	pod.Spec.Containers[0].Command = []string{"sh", "-c", "echo my last words; exit 3"}
	c.Must(c.API().Create(c.Context(), harness.Namespace+"/pods", pod))
	f := awaitDiagnosis(t, c, "crash-loop", "w1", `main of pod default/crashing keeps exiting, last with status 3`)
	// The container may have just been started again.
	c.Eventually("its last words", func() error {
		out, err := c.TryKubectl(strings.Fields(f.Command)[1:]...)
		return errors.Join(err, harness.Match("my last words", out))
	})
	c.Kubectl("delete", "pod", pod.Name, "--wait=false")
}

// deletedNode has no check of its own, and is found through the graph.
func deletedNode(t *testing.T, c *harness.Cluster) {
	c.Kubectl("delete", "node", "w1")
	c.Eventually("w1 to miss its Node", func() error { return harness.Match("to exist", c.Osctl("get", "waits", "-n", "w1")) })
	follow(t, c, checkDiagnosis(t, c, "wait", "w1", `The node controller waits for Node w1 to exist`))
}

// badAPIServerFlag stages the flag, since a node undoes one that fails when it is applied live.
func badAPIServerFlag(t *testing.T, c *harness.Cluster) {
	c.EditNode("cp1", func(n *config.Node) { n.APIServer.Args = map[string]string{"no-such-flag": "1"} })
	c.Apply("--mode", "staged")
	if f := checkDiagnosis(t, c, "drift", "cp1", `apiServer`); f.Command != "osctl reboot -n cp1" {
		t.Errorf("it advises %q for staged settings", f.Command)
	}
	c.Cut("cp1")
	c.PowerOn("cp1")
	c.WaitWaiting("cp1", "no-such-flag")
	c.WaitService("cp1", resources.APIServer, "to keep exiting", func(s resources.Status) bool { return s.Exits > 2 })
	c.WaitWaiting("w1", "")
	f := checkDiagnosis(t, c, "config", "cp1", `apiserver does not start with the configured settings: .*no-such-flag`)
	c.EditNode("cp1", func(n *config.Node) { n.APIServer.Args = nil })
	follow(t, c, f)
}
