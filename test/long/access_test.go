package long

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/internal/osctl/access"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
	"github.com/keelson-os/keelson/test/harness"
)

// accessSysctl belongs to a node's own namespaces.
const accessSysctl = "net.ipv4.tcp_keepalive_time"

func TestAccess(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	published := listener.Addr().(*net.TCPAddr)
	_ = listener.Close()
	c := harness.Create(t, harness.Options{Etcd: 3, Flags: []string{"--publish", fmt.Sprintf("%d:etcd1:%d", published.Port, client.Port)}})
	c.Run(t, "SignerInCI", signerInCI)
	c.Run(t, "Reader", readerReads)
	c.Run(t, "Operator", operatorRestarts)
	c.Run(t, "Backup", backupRoleCopies)
	c.Run(t, "LookingInside", adminLooksInside)
	c.Run(t, "StagedSettings", stagedSettingsGoWithTheirSigner)
	c.Run(t, "Revocation", revocationHoldsAtOnce)
	c.Run(t, "Grpcurl", func(t *testing.T, c *harness.Cluster) { grpcurlWorks(t, c, published.String()) })
	c.Run(t, "GoExample", func(t *testing.T, c *harness.Cluster) { goExampleWorks(t, c, published.String()) })
}

// goExampleWorks needs the published address: the one in the cluster file exists only in the cluster's own network.
func goExampleWorks(t *testing.T, c *harness.Cluster, address string) {
	c.WaitReady("etcd1")
	example := exec.CommandContext(t.Context(), "go", "run", "./examples/status", c.File(), c.IdentityFile(), "etcd1", address)
	example.Dir = filepath.Join(harness.Checkout(t), "pkg", "machinery")
	out, err := example.CombinedOutput()
	c.Must(errors.Join(err, harness.Match(`^"etcd1" runs "v.*" at generation \d+; ready: true\n$`, string(out))))
}

// wantAudited finds an entry of the node by its person, call, result and detail.
func wantAudited(c *harness.Cluster, node, words string) {
	var log struct{ Entries []access.Entry }
	c.Must(json.Unmarshal([]byte(c.Osctl("audit", "-n", node, "-o", "json")), &log))
	var text string
	for _, e := range log.Entries {
		text += fmt.Sprintln(e.Person, e.Call, e.Result, e.Detail)
	}
	c.Must(harness.Match("(?m)^"+words, text))
}

func signerInCI(t *testing.T, c *harness.Cluster) {
	job := c.Admit("ci", "signer")
	job.Edit(func(file *config.Cluster) {
		for name, node := range file.Nodes {
			node.Sysctls = map[string]string{accessSysctl: "601"}
			file.Nodes[name] = node
		}
	})
	job.Shell(harness.DocCommands(t, "access.md", "apply-config --dry-run"), append(job.Env, "OSCTL_HOME="+job.Home)...)
	for _, node := range c.NodesWhere(config.Roles.Server) {
		c.Must(harness.Match(accessSysctl+`":"601"`, c.Osctl("get", "sysctls", "-n", node, "-o", "json")))
	}
	wantAudited(c, "etcd2", `ci ApplyConfig ok settings=\d`)
	c.Must(os.WriteFile(c.File(), harness.ReadFile(t, job.File()), 0o600))

	before := c.Osctl("access", "list")
	job.Refuses(`needs an admin`, "access", "add", "ci", "--role", "admin")
	job.Edit(func(file *config.Cluster) {
		file.Trust.People["ci"] = config.Person{Role: config.AccessAdmin, Key: file.Trust.People["ci"].Key}
	})
	job.Refuses(`trust section differs`, "apply-config")
	job.Refuses(`secrets.age is missing|does not allow`, "access", "revoke", "admin")
	// osctl holds back by itself, so the node is also asked without it.
	c.Must(harness.Match(`ci has the role signer, which does not allow this`, client.Message(sendOwnTrust(job, "etcd1"))))
	wantAudited(c, "etcd1", `ci ApplyConfig refused trust=\d+ grant=ci:admin`)
	if after := c.Osctl("access", "list"); after != before {
		t.Errorf("the nodes trusted\n%s\nand now\n%s", before, after)
	}
}

// sendOwnTrust sends the node a trust document with the people of the person's file.
func sendOwnTrust(person *harness.Cluster, node string) error {
	key, err := identity.ParsePrivateKey([]byte(strings.TrimPrefix(person.Env[len(person.Env)-1], "OSCTL_IDENTITY=")))
	person.Must(err)
	file := person.Config()
	conn, err := client.Dial(person.Deadline(), file.Nodes[node].Address, client.AsPerson(key, file.Trust.ID, file.Trust.MachineCAs, node), client.WithDialer(person.Dial))
	person.Must(err)
	defer func() { _ = conn.Close() }()
	held, err := conn.GetConfig(person.Deadline(), &machinev1.GetConfigRequest{})
	person.Must(err)
	trust, err := document.Peek[document.Trust](held.GetTrust())
	person.Must(err)
	trust.People, trust.Generation = file.Trust.People, trust.Generation+1
	signed, err := document.Sign(trust, key)
	person.Must(err)
	_, err = conn.ApplyConfig(person.Deadline(), &machinev1.ApplyConfigRequest{Trust: signed})
	return err
}

func readerReads(_ *testing.T, c *harness.Cluster) {
	rita := c.Admit("rita", "reader")
	c.Must(harness.Match(`etcd3 .* voter`, rita.Osctl("status", "--wait")))
	c.Must(harness.Match(`etcd`, rita.Osctl("get", "services")))
	c.Must(harness.Match(`audit.*ApplyConfig.*grant=rita:reader`, rita.Osctl("logs", "machined", "-n", "etcd1")))
	c.Must(harness.Match(`rita +reader +\S+ +all`, rita.Osctl("access", "list")))
	for _, command := range []string{"history", "processes", "graph"} {
		rita.Osctl(command, "-n", "etcd1")
	}
	// A busy machine may give the doctor something to find.
	findings, _ := rita.TryOsctl("doctor", "-o", "json")
	c.Must(harness.Match(`"findings"`, findings))
	screen := rita.OsctlOnTerminal(140, 40, "dashboard")
	screen.Await(`3 of 3 nodes ready +etcd: 3 of 3 voters healthy`, `Log \[machined\].*\n.*\w`)
	screen.Type("q")
	screen.Wait()
	// Nothing of this may have asked for more than a reader gets.
	if log := c.Osctl("audit", "--person", "rita"); strings.Contains(log, "rita") {
		c.Must(fmt.Errorf("a reader's commands were refused calls:\n%s", log))
	}
	// This one asks for everything, and does without what is refused.
	rita.Osctl("support", "--to", c.TempPath("support.tar.gz"))
	for _, args := range [][]string{
		{"logs", "kube-audit"}, {"logs", "kube-audit", "--boot", "-1"},
		{"reboot"}, {"restart", "etcd"}, {"backup", "create"}, {"audit"}, {"cat", "/etc/hosts"}, {"ls", "/"},
		{"pcap", "-w", c.TempPath("refused.pcap")}, {"debug", "--image", "tools.invalid/tools"},
	} {
		rita.Refuses(`rita has the role reader, which does not allow this`, append(args, "-n", "etcd1")...)
	}
	wantAudited(c, "etcd1", `rita RestartService refused service=etcd`)
}

func adminLooksInside(t *testing.T, c *harness.Cluster) {
	c.Osctl("cat", "/etc/hosts", "-n", "etcd1")
	c.Osctl("pcap", "-n", "etcd1", "-w", c.TempPath("peers.pcap"), "--count", "1")
	wantAudited(c, "etcd1", `admin ReadFile ok path=/etc/hosts`)
	c.Eventually("the capture's end to be recorded", func() error { return harness.Match(`Capture +closed +link=any`, c.Osctl("audit", "-n", "etcd1")) })

	dora := c.Admit("dora", "admin")
	screen := dora.OsctlOnTerminal(200, 30, "debug", "-n", "etcd1", "--image", harness.Artifact(t, "demo-image.tar"), "--", "sh", "-s", "hunter2")
	screen.Await(`^~ #`)
	c.Must(harness.Match(`dora +admin +Debug +unfinished .*archive=true.* -- sh -s hunter2`, c.Osctl("audit", "-n", "etcd1")))
	if log := c.Osctl("logs", "machined", "-n", "etcd1"); strings.Contains(log, "hunter2") {
		t.Errorf("a log that readers get has the command:\n%s", log)
	}
	c.Osctl("access", "revoke", "dora")
	if code := screen.Wait(); code != 1 || !strings.Contains(screen.Text(), "is not in the node's trust.people") {
		t.Errorf("the session ended with %d:\n%s", code, screen.Text())
	}
	wantAudited(c, "etcd1", `dora Debug refused`)
}

func stagedSettingsGoWithTheirSigner(t *testing.T, c *harness.Cluster) {
	job := c.Admit("stager", "signer")
	job.EditNode("etcd3", func(n *config.Node) { n.Sysctls = map[string]string{accessSysctl: "602"} })
	job.Apply()
	job.EditNode("etcd3", func(n *config.Node) { n.Sysctls = map[string]string{accessSysctl: "603"} })
	job.Apply("--mode", "staged")
	c.Osctl("access", "revoke", "stager")
	c.Osctl("reboot", "-n", "etcd3")
	if got := c.Osctl("get", "sysctls", "-n", "etcd3", "-o", "json"); !strings.Contains(got, `"602"`) {
		t.Errorf("want the settings that were in force at the revocation, and got %s", got)
	}
	c.Apply("--overwrite")
}

func operatorRestarts(_ *testing.T, c *harness.Cluster) {
	otto := c.Admit("otto", "operator")
	otto.Osctl("restart", "etcd", "-n", "etcd2")
	otto.Osctl("reboot", "-n", "etcd2")
	otto.Refuses(`otto has the role operator`, "shutdown", "-n", "etcd2")
	c.Cut("etcd2")
	c.PowerOn("etcd2")
	c.WaitReady()
	for _, words := range []string{`otto RestartService ok service=etcd`, `otto Reboot ok`, `otto Shutdown refused`} {
		wantAudited(c, "etcd2", words)
	}
}

func backupRoleCopies(_ *testing.T, c *harness.Cluster) {
	job := c.Admit("nightly", "backup")
	kept := strings.TrimSpace(job.Osctl("backup", "create"))
	c.Must(harness.Match(kept, job.Osctl("backup", "list")))
	for _, args := range [][]string{{"backup", "fetch", kept, "--to", c.TempPath("fetched")}, {"backup", "create", "--to", job.Dir}} {
		file := strings.TrimSpace(job.Osctl(args...))
		job.Refuses(`not encrypted to your key`, "backup", "verify", file)
		c.Must(harness.Match(`is whole`, c.Osctl("backup", "verify", file)))
	}
	job.Refuses(`nightly has the role backup`, "logs", "machined", "-n", "etcd1")
	wantAudited(c, "etcd1", `nightly Download ok name=`)
}

func revocationHoldsAtOnce(t *testing.T, c *harness.Cluster) {
	ada := c.Admit("ada", "admin")
	c.Must(os.WriteFile(ada.SecretsFile(), harness.ReadFile(t, c.SecretsFile()), 0o600))
	// From here on, the nodes' secrets and trust have ada's signature.
	ada.Admit("second", "admin")
	ada.Osctl("access", "revoke", "second")
	following := ada.Background("osctl", "logs", "machined", "-n", "etcd1", "--follow")
	c.Eventually("the log to be followed", func() error { return harness.Match(`revoke=second`, following()) })

	// A revocation needs no quorum.
	c.Cut("etcd2", "etcd3")
	c.Refuses(`has NOT changed on etcd2, etcd3\.`, "access", "revoke", "ada")
	const refusal = `your key \S+ is not in the node's trust.people`
	ada.Refuses(refusal, "status", "-n", "etcd1")
	c.Eventually("the stream to end", func() error { return harness.Match(refusal, following()) })
	wantAudited(c, "etcd1", `admin ApplyConfig ok trust=\d+ secrets=\d+ .*revoke=ada`)
	wantAudited(c, "etcd1", ` Status refused`)

	c.Cut("etcd1")
	c.PowerOn("etcd1", "etcd2", "etcd3")
	c.WaitReady()
	c.Must(harness.Match(`ada +admin +\S+ +etcd2,etcd3 \(not in the file\)`, c.Osctl("access", "list")))
	c.Must(harness.Match(`(?s)ada is revoked on all nodes.*osctl rotate all`, c.Osctl("access", "revoke", "ada")))
	ada.Refuses(refusal, "status", "-n", "etcd3")
	if plan := c.Osctl("apply-config", "--dry-run"); strings.Contains(plan, "would change") {
		t.Errorf("the nodes do not match the files:\n%s", plan)
	}
}

func grpcurlWorks(t *testing.T, c *harness.Cluster, address string) {
	gus := c.Admit("gus", "reader")
	script := harness.DocCommands(t, "access.md", "grpcurl")
	run := func(node, script string) string {
		return gus.Shell(script, slices.Concat(gus.Env, []string{harness.WithGrpcurl(t), "NODE=" + node, "ADDRESS=" + address})...)
	}
	c.Must(harness.Match(`(?s)keelson.machine.v1.MachineService\n.*rpc Reboot .*"status": "SERVING".*"name": "etcd1"`, run("etcd1", script)))
	c.Must(harness.Match(`gus has the role reader`, run("etcd1", script+"\n! call keelson.machine.v1.MachineService/Reboot")))
	definition, _, _ := strings.Cut(script, "\ncall list")
	c.Must(harness.Match(`failed to verify certificate`, run("etcd2", definition+"\n! call list")))

	c.Cut("etcd2", "etcd3")
	c.Eventually("the node to report that it is not ready", func() error {
		_, call, _ := strings.Cut(definition, "\n")
		return harness.Match(`NOT_SERVING`, run("etcd1", call+"\ncall grpc.health.v1.Health/Check"))
	})
	c.PowerOn("etcd2", "etcd3")
	c.WaitReady()
}
