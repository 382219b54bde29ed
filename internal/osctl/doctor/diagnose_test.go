package doctor

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/internal/artifact"
	doctorv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/doctor/v1"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
)

const (
	timedOut = doctorv1.Outcome_OUTCOME_TIMED_OUT
	refused  = doctorv1.Outcome_OUTCOME_REFUSED
	unknown  = doctorv1.Outcome_OUTCOME_UNRESOLVED
)

// A scene changes a healthy cluster. want has a regular expression for each finding, in order.
type scene struct {
	name  string
	stage func(c cluster)
	want  []string
}

var scenes = []scene{
	{"healthy", func(cluster) {}, nil},

	{"dead member", func(c cluster) { c.kill("cp3") },
		[]string{`^contact error cp3: cp3 is down: no answer\. etcd still has its quorum, with 2 of 3 voters\. \$ osctl remove cp3$`}},
	{"two dead members", func(c cluster) { c.kill("cp2", "cp3"); c.loseQuorum() },
		[]string{`cp2 is down.*lost its quorum.* osctl restore --from survivor$`, `cp3 is down.*--from survivor$`}},
	{"two wiped members", func(c cluster) {
		c.silence("cp2", client.ErrBlank)
		c.silence("cp3", client.ErrBlank)
		c.fail("", "", 2380, refused)
		c.loseQuorum()
	},
		[]string{`^contact error cp2,cp3: .*blank.*lost its quorum.* osctl restore --from survivor$`}},
	{"all members dead", func(c cluster) { c.kill("cp1", "cp2", "cp3"); c.loseQuorum() },
		[]string{`cp1 is down.*--from BACKUP$`, `cp2 is down`, `cp3 is down`}},
	{"all silent", func(c cluster) { c.kill("cp1", "cp2", "cp3", "w1") }, []string{`^contact error cp1,cp2,cp3,w1: No node answers\. \$`}},
	{"dead worker", func(c cluster) { c.kill("w1") }, []string{`w1 is down: no answer\. \$ osctl remove w1`}},
	{"only osctl is cut off", func(c cluster) { c.silence("cp2", client.ErrUnreachable) },
		[]string{`cp2: The node does not answer osctl.*connections from cp1, cp3, w1\. \$ osctl status`}},
	{"blank", func(c cluster) { c.silence("w1", client.ErrBlank) }, []string{`blank.* osctl apply-config -n w1$`}},
	{"locked", func(c cluster) { c.silence("w1", client.ErrLocked) }, []string{`locked.* osctl unlock -n w1$`}},
	{"revoked key", func(c cluster) {
		for _, n := range c.nodes {
			c.silence(n.name, status.Error(codes.PermissionDenied, "your key is not listed"))
		}
	}, []string{`^contact error cp1,cp2,cp3,w1: .*your key is not listed\. \$`}},
	{"rival", func(c cluster) { c.node("cp1").status.ClusterId = "b"; c.wait("cp2", "join", "one cluster") },
		[]string{`^membership error cp1: .*osctl reset --force -n cp1$`}},
	{"stray", func(c cluster) { c.node("cp1").facts.Joined = []string{"cp1", "w9"} }, []string{`^drift warning w9: .*osctl remove w9$`}},
	{"dead stray member", func(c cluster) {
		for _, n := range c.nodes[:3] {
			n.facts.Joined, n.facts.Members = []string{"cp4"}, append(n.facts.Members, &doctorv1.Member{Name: "cp4"})
		}
	}, []string{`^drift error cp4: .*3 of 4 voters`}},

	{"peer port, one way", func(c cluster) { c.fail("", "cp2", 2380, timedOut) },
		[]string{`^ports error cp2: TCP port 2380 \(etcd's peer port\) is blocked from cp1, cp3 to cp2\. \$ osctl pcap .*-n cp2`}},
	{"peer port, both ways", func(c cluster) { c.fail("", "cp3", 2380, timedOut); c.fail("cp3", "", 2380, timedOut); c.leave("cp3") },
		[]string{`^ports error cp3: .*blocked between cp3 and cp1, cp2\. etcd still has its quorum`}},
	{"peer port, everywhere", func(c cluster) { c.fail("", "", 2380, timedOut); c.loseQuorum() },
		[]string{`^ports error cp1,cp2,cp3: TCP port 2380 .* between all nodes\. etcd has lost its quorum`}},
	{"peer port rejected", func(c cluster) { c.fail("", "cp2", 2380, refused); c.leave("cp2") }, []string{`^ports error cp2`}},
	{"worker's way out", func(c cluster) { c.fail("w1", "", 6443, timedOut); c.loseAPI("w1") }, []string{`^ports error w1: .*6443.* from w1 to cp1, cp2, cp3\.`}},
	{"pod network", func(c cluster) { c.fail("", "w1", 0, timedOut); c.fail("w1", "", 0, timedOut) }, []string{`^ports error w1: UDP port 8472`}},
	{"pod network behind NAT", func(c cluster) {
		c.node("w1").spec.Address = ""
		c.fail("", "w1", 0, timedOut)
		c.fail("w1", "", 0, timedOut)
	}, nil},
	{"kubelet's port", func(c cluster) {
		c.node("cp1").probes.Connections = []*doctorv1.Connection{{Node: "w1", Port: 10250, Outcome: timedOut}, {Node: "cp2", Port: 10999, Outcome: refused}}
	}, []string{`^ports error w1: TCP port 10250 \(the kubelet\) is blocked from cp1 to w1`}},

	{"full ETCD", func(c cluster) {
		c.volume("cp1", "ETCD", 4<<30, 0)
		c.crash("cp1", "etcd", "no space left")
		c.leave("cp1")
	},
		[]string{`^disk-space error cp1: The ETCD partition is full: 0 MiB of 4.0 GiB is free\. etcd still.* osctl du`}},
	{"full DATA", func(c cluster) {
		c.volume("w1", "DATA", 4<<30, 0)
		c.wait("w1", "disks", "free space")
		c.crash("w1", "kubelet", "no space left")
	}, []string{`^disk-space error w1: The DATA`}},
	{"no inodes", func(c cluster) { c.node("w1").facts.Volumes[0].FreeInodes = 0 }, []string{`no more files`}},
	{"nearly full", func(c cluster) { c.volume("w1", "DATA", 90<<30, 10<<30); c.node("w1").status.RootHash = "aa" }, []string{`^disk-space warning w1: .*nearly`}},
	{"nearly full host", func(c cluster) { c.volume("w1", "DATA", 90<<30, 10<<30) }, nil},
	{"slow disk", func(c cluster) { c.node("cp2").probes.EtcdSync = durationpb.New(150 * time.Millisecond) }, []string{`^disk-latency warning cp2: .*150ms`}},
	{"stalled disk", func(c cluster) { c.node("cp2").probes.EtcdSync = durationpb.New(2 * time.Second); c.leave("cp2") },
		[]string{`^disk-latency error cp2: .*2 of 3`}},

	{"bad flag on one", func(c cluster) { c.badFlag("cp2") },
		[]string{`^config error cp2: apiserver does not start with the configured settings: unknown flag\. \$ osctl apply-config -n cp2$`}},
	{"bad flag on all", func(c cluster) {
		c.badFlag("cp1", "cp2", "cp3")
		c.loseAPI("cp1", "cp2", "cp3", "w1")
		c.crash("w1", "flannel", "no apiserver")
	}, []string{`^config error cp1,cp2,cp3: apiserver`}},
	{"undone flag", func(c cluster) {
		c.node("cp1").drift, c.node("cp1").status.Config = "apiServer.args.x", &machinev1.ConfigState{UndoneReason: "unknown flag"}
		c.node("cp2").drift = "apiServer.args.x"
	}, []string{`^config warning cp1: .*undone.*unknown flag`, `^drift warning cp2`}},
	{"undone and corrected", func(c cluster) { c.node("cp1").status.Config = &machinev1.ConfigState{UndoneReason: "unknown flag"} }, nil},
	{"damaged secrets", func(c cluster) { c.node("w1").uncompared = errors.New("secrets.age is damaged") }, []string{`^drift warning w1: .*secrets.age is damaged`}},
	{"staged", func(c cluster) {
		n := c.node("w1")
		n.drift, n.pending, n.status.Config = "labels", true, &machinev1.ConfigState{Staged: 3}
	}, []string{`osctl reboot -n w1$`}},

	{"etcd crashes", func(c cluster) { c.crash("cp1", "etcd", "boom"); c.fail("", "cp1", 2380, refused); c.leave("cp1") },
		[]string{`^crash-loop error cp1: etcd keeps exiting: boom\. etcd still.* osctl logs etcd --tail 50 -n cp1$`}},
	{"containerd takes the kubelet along", func(c cluster) { c.crash("w1", "kubelet", "no CRI"); c.crash("w1", "containerd", "boom") }, []string{`containerd keeps`}},
	{"old exits", func(c cluster) { c.node("w1").service("kubelet").Exits = 9 }, nil},
	{"member out", func(c cluster) { c.leave("cp2") }, []string{`^quorum error cp2: .*2 of 3.* osctl restart etcd -n cp2$`}},
	{"no quorum", func(c cluster) { c.loseQuorum() }, []string{`^quorum error cp1,cp2,cp3: etcd has no quorum, which takes 2 of its 3`}},
	{"quota", func(c cluster) { c.node("cp1").facts.Etcd.Full = true; c.wait("w1", "node", "its Node") }, []string{`^etcd error cp1: .*quota`}},
	{"near quota", func(c cluster) { c.node("cp1").facts.Etcd.Fullness = 85 }, []string{`^etcd warning cp1: .*85%`}},
	{"corrupt", func(c cluster) {
		c.loseQuorum()
		for _, n := range c.nodes[:3] {
			n.facts.Etcd.Corrupt = true
		}
	}, []string{`^etcd error cp1,cp2,cp3: .*differ in their data`}},

	{"one clock", func(c cluster) { c.node("w1").ahead = -40 * time.Second }, []string{`^clock warning w1: The clock is 40s behind that of cp\d\. No NTP`}},
	{"slow answer", func(c cluster) { c.node("w1").ahead, c.node("w1").slack = 4*time.Second, 3*time.Second }, nil},
	{"NTP outweighs a majority", func(c cluster) { c.skew(time.Minute, "cp1", "cp2", "cp3"); c.node("w1").facts.ClockSynced = true },
		[]string{`^clock warning cp1,cp2,cp3: .*1m0s ahead of that of w1`}},
	{"air-gapped clocks agree", func(c cluster) { c.skew(time.Minute, "cp1", "cp2", "cp3", "w1") }, nil},
	{"osctl's clock is wrong", func(c cluster) { c.skew(day, "cp1", "cp2", "cp3", "w1"); c.node("cp1").facts.ClockSynced = true }, nil},
	{"all far off", func(c cluster) { c.skew(-9*day, "cp1", "cp2", "cp3", "w1") }, []string{`^clock error cp1,cp2,cp3,w1: .*9 days behind that of the machine`}},
	{"a wrong clock expires certificates", func(c cluster) { c.skew(90*day, "w1") }, []string{`^clock error w1`}},

	{"expired", func(c cluster) { c.expire("w1", "kubelet-serving", -time.Hour) }, []string{`^certificate error w1: .*expired 1h0m0s ago.* restart machined`}},
	{"not renewed", func(c cluster) { c.expire("w1", "proxy", 3*day) }, []string{`^certificate warning w1: .*in 3 days`}},
	{"the kubelet renews late", func(c cluster) {
		c.expire("w1", "kubelet-client", 3*day)
		c.expire("cp1", "kubelet-bootstrap", 12*time.Hour)
	}, nil},
	{"the kubelet has not renewed", func(c cluster) { c.expire("w1", "kubelet-client", day) }, []string{`osctl restart kubelet -n w1$`}},
	{"extra CA", func(c cluster) { c.node("w1").spec.ExtraCAs = []string{ca(-day) + ca(90*day), ca(5 * day)} }, []string{`CA "corp" .* until 2030-01-06`}},

	{"wrong nameserver", func(c cluster) {
		n := c.node("w1")
		n.probes.Nameservers[0].Outcome, n.probes.Lookups = timedOut, []*doctorv1.Lookup{{Setting: "time.servers", Name: "ntp.example", Outcome: timedOut}}
		c.pull("w1", unknown)
		c.wait("w1", "clock", "the time from NTP")
	}, []string{`^dns error w1: No nameserver answers \(192.0.2.1\)`}},
	{"one of two nameservers", func(c cluster) {
		p := c.node("w1").probes
		p.Nameservers, p.Lookups = append(p.Nameservers, &doctorv1.Nameserver{Address: "192.0.2.9", Outcome: refused}), []*doctorv1.Lookup{{Outcome: timedOut}}
	}, []string{`^dns warning w1: .*192.0.2.9`}},
	{"no nameserver", func(c cluster) { c.node("w1").probes.Nameservers = nil }, nil},
	{"proxy's name", func(c cluster) {
		c.node("w1").probes.Lookups = []*doctorv1.Lookup{{Setting: "proxy.url", Name: "proxy.example", Outcome: unknown}}
		c.pull("w1", doctorv1.Outcome_OUTCOME_PROXY_FAILED)
	}, []string{`^dns error w1: The name proxy.example, from proxy.url, does not resolve at 192.0.2.1`}},
	{"registry", func(c cluster) { c.pull("w1", timedOut); c.pull("cp1", timedOut) }, []string{`^registry error cp1,w1: .*registry.example: it does not answer`}},
	{"registry's CA", func(c cluster) { c.pull("w1", doctorv1.Outcome_OUTCOME_UNTRUSTED) }, []string{`does not trust.* osctl apply-config -n w1$`}},
	{"no such image", func(c cluster) { c.pull("w1", answered) }, []string{`^registry warning w1: .* kubectl describe pod -n shop web$`}},
	{"pods", func(c cluster) {
		c.node("w1").probes.Containers = []*doctorv1.Container{
			{Namespace: "shop", Pod: "web", Name: "main", Reason: "CrashLoopBackOff", Restarts: 5, ExitCode: 3},
			{Pod: "once", Reason: "Error", ExitCode: 1}, {Pod: "starting", Reason: "ContainerCreating"}, {Pod: "running again", Restarts: 7, ExitCode: 255},
		}
	}, []string{`^crash-loop warning w1: .* kubectl logs -n shop web -c main$`}},

	{"version", func(c cluster) { c.node("cp2").status.Version = "v1.10.0" }, []string{`^version warning cp1,cp3,w1: .*v1.9.0, and cp2 runs v1.10.0`}},
	{"image", func(c cluster) {
		c.image = artifact.Release{Version: "v2.0.0", RootHash: "bb"}
		c.node("cp1").status.RootHash, c.node("cp1").status.UpgradeFailure, c.node("cp2").status.RootHash = "aa", "v2.0.0 failed its trial", "bb"
	}, []string{`^version warning cp1: .*names v2.0.0 \(bb\)\. v2.0.0 failed its trial`}},
	{"older release", func(c cluster) {
		c.node("cp2").facts, c.node("cp2").probes = nil, nil
		c.node("w1").facts, c.node("w1").probes, c.node("w1").status.WaitingFor = nil, nil, []*machinev1.Wait{{Controller: "node", Reason: "its Node"}}
	}, []string{`^wait error w1: .*its Node`, `^version warning cp2,w1: .*too old`}},
	{"add-ons", func(c cluster) {
		c.node("w1").status.Notices = []string{"NetworkPolicies are not enforced.", "The add-on storage does not work: no luck. See: osctl logs addons"}
	}, []string{`^addon warning w1: The add-on storage does not work: no luck\. \$ osctl logs addons --tail 50 -n w1$`}},
	{"backups", func(c cluster) {
		c.node("cp1").facts.BackupNotices = []string{"A backup is overdue. Try: osctl backup create"}
	},
		[]string{`^backup warning cp1: A backup is overdue\. \$ osctl backup create$`}},

	{"the graph leads to the first wait", func(c cluster) {
		c.wait("w1", "node", "its Node")
		c.wait("w1", "services", "kubelet to become healthy")
		c.wait("w1", "addresses", "an address in network.nodeSubnets")
	}, []string{`^wait error w1: The addresses controller waits for an address`}},
	{"unrelated waits", func(c cluster) { c.wait("w1", "firewall", "nftables"); c.wait("w1", "node", "its Node") }, []string{`firewall`, `node controller`}},
	{"workers wait for control planes", func(c cluster) {
		c.loseAPI("cp1", "cp2", "cp3", "w1")
		for _, n := range c.nodes[:3] {
			c.wait(n.name, "services", "apiserver to become healthy")
		}
	}, []string{`^wait error cp1,cp2,cp3: .* osctl logs apiserver --tail 50 -n cp1$`}},
	{"a wait with a command", func(c cluster) { c.wait("w1", "join", "a new config: it was removed; run: osctl apply-config") },
		[]string{`it was removed.* \$ osctl apply-config$`}},
	{"a wait never has its own node wiped", func(c cluster) {
		c.wait("cp1", "join", "one cluster; wipe those that are wrong with: osctl reset --force")
	},
		[]string{`\$ osctl reset --force$`}},
	{"a wait that knows its mend comes before a service", func(c cluster) {
		c.wait("w1", "services", "flannel to become healthy")
		c.wait("w1", "node", "Node w1 to exist; if it was deleted, `osctl restart kubelet -n w1` registers it again")
	}, []string{`Node w1 to exist.* \$ osctl restart kubelet -n w1$`}},
	{"going down", func(c cluster) {
		c.node("w1").status.WaitingFor = []*machinev1.Wait{{Controller: "power", Reason: "the node to go down"}}
	},
		[]string{`the node to go down`}},
	{"errors come first", func(c cluster) { c.node("cp1").ahead = time.Minute; c.crash("w1", "kubelet", "boom") }, []string{`^crash-loop error`, `^clock warning`}},
}

func line(f Finding) string {
	return fmt.Sprintf("%s %s %s: %s $ %s", f.Check, f.Severity, strings.Join(f.Nodes, ","), f.Cause, f.Command)
}

func TestDiagnose(t *testing.T) {
	for _, s := range scenes {
		t.Run(s.name, func(t *testing.T) {
			c := healthy()
			s.stage(c)
			got := diagnose(c.survey)
			if !slices.EqualFunc(got, s.want, func(f Finding, want string) bool { return regexp.MustCompile(want).MatchString(line(f)) }) {
				t.Errorf("want %q, got:", s.want)
				for _, f := range got {
					t.Log(line(f))
				}
			}
		})
	}
}

// Leaving out symptoms must never leave nothing.
func TestTroubleIsNeverExplainedAway(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := healthy()
		name := rapid.SampledFrom([]string{"cp1", "cp2", "cp3", "w1"})
		for range rapid.IntRange(1, 5).Draw(t, "troubles") {
			switch on := name.Draw(t, "node"); rapid.IntRange(0, 3).Draw(t, "kind") {
			case 0:
				c.wait(on, rapid.SampledFrom(graph()).Draw(t, "controller").GetName(), rapid.SampledFrom([]string{"something", "you to run: osctl status"}).Draw(t, "reason"))
			case 1:
				c.crash(on, rapid.SampledFrom(c.node(on).facts.GetServices()).Draw(t, "service").GetName(), "boom")
			case 2:
				c.loseAPI(on)
			case 3:
				c.leave(on)
			}
		}
		c.kill(rapid.SliceOfN(name, 0, 2).Draw(t, "dead")...)
		findings := diagnose(c.survey)
		if len(findings) == 0 || findings[0].Severity != Error {
			t.Fatalf("no error among %+v", findings)
		}
		for _, f := range findings {
			if f.Check == "" || f.Cause == "" || f.Mend == "" || !regexp.MustCompile(`^(osctl|kubectl) [^{}]+$`).MatchString(f.Command) {
				t.Fatalf("incomplete: %+v", f)
			}
		}
	})
}

func TestPrintShowsTextAsText(t *testing.T) {
	c := healthy()
	c.crash("w1", "kubelet", "\x1b[2Jgone\x1b]0;title\a\r\n2. forged")
	var out strings.Builder
	if err := Print(&out, diagnose(c.survey)); err != nil {
		t.Fatal(err)
	}
	const want = `1. crash-loop (error): w1
   Cause: kubelet keeps exiting: gone  2. forged.
   Mend:  It is started again by itself once that is mended. Its log has more:
          osctl logs kubelet --tail 50 -n w1
`
	if out.String() != want {
		t.Errorf("got %q", out.String())
	}
}

func (c cluster) expire(node, name string, left time.Duration) {
	c.node(node).facts.Certificates = []*doctorv1.Certificate{
		{Name: name, NotBefore: timestamppb.New(now.Add(left - 30*day)), NotAfter: timestamppb.New(now.Add(left))},
	}
}

func ca(left time.Duration) string {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "corp"}, NotBefore: now.Add(-365 * day), NotAfter: now.Add(left)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		panic(err)
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}
