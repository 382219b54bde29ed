package tunnel

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"

	"github.com/keelson-os/keelson/internal/cluster/kubeapi/kubeapitest"
	"github.com/keelson-os/keelson/internal/cluster/node"
	"github.com/keelson-os/keelson/internal/cluster/peer"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	tunnelv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/tunnel/v1"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const kubeletOfW1 = "w1 dialled 127.0.0.1:10250"

func startPair(t *testing.T, mode config.TunnelMode, kubeconfig string, adjust func(*timing)) (cp, worker *machine) {
	cp, worker = newMachine(t, "cp1"), newMachine(t, "w1")
	if adjust != nil {
		adjust(&cp.timing)
		adjust(&worker.timing)
	}
	cp.start(config.AllRoles(), mode, kubeconfig)
	return cp, worker.start(workerRoles, mode, kubeconfig, cp)
}

func patient(times *timing) { times.patience = time.Minute }

func expect(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestEveryControlPlaneReachesTheKubelet(t *testing.T) {
	cp1 := newMachine(t, "cp1").start(config.AllRoles(), config.TunnelAgent, "")
	cp2 := newMachine(t, "cp2").start(config.AllRoles(), config.TunnelAgent, "")
	w1 := newMachine(t, "w1").start(workerRoles, config.TunnelAgent, "", cp1, cp2)
	expect(t, who(cp1.egress("w1", 10250)), kubeletOfW1)
	expect(t, who(cp2.egress("w1", 10250)), kubeletOfW1)
	expect(t, who(cp1.egress("10.42.1.5", 443)), "cp1 dialled 10.42.1.5:443")
	if info := must(os.Stat(cp1.socket)); info.Mode().Perm() != 0o600 {
		t.Errorf("the socket has the mode %s", info.Mode())
	}

	w1.write(func(tx *graph.Tx) { resources.Refused.Set(tx, resources.Refusal{}) })
	cp1.await("a refused node to close its tunnel", func() bool { return !cp1.hasTunnel("w1") })
}

func TestRefusalsReachTheAPIServerInWords(t *testing.T) {
	cp, worker := startPair(t, config.TunnelAgent, "", func(times *timing) { times.patience = time.Millisecond })
	expect(t, who(cp.egress("w1", 22)), "the kubelet of w1 is on port 10250, not 22")
	worker.write(node.Registered.Delete)
	expect(t, who(cp.egress("w1", 10250)), "has not been Ready")
	worker.stop()
	cp.await("the tunnel to close", func() bool { return !cp.hasTunnel("w1") })
	expect(t, who(cp.egress("w1", 10250)), "w1 has no tunnel to cp1")
	expect(t, who(cp.egress("", 1)), "not CONNECT HOST:PORT")
}

func TestConnectionWaitsForTheTunnelAndTheKubelet(t *testing.T) {
	cp := newMachine(t, "cp1")
	patient(&cp.timing)
	cp.start(config.AllRoles(), config.TunnelAgent, "")
	answer := make(chan string)
	go func() { answer <- who(cp.egress("w1", 10260)) }()
	worker := newMachine(t, "w1")
	patient(&worker.timing)
	worker.start(workerRoles, config.TunnelAgent, "", cp)
	worker.write(func(tx *graph.Tx) { node.Registered.Set(tx, node.Status{KubeletPort: 10260}) })
	expect(t, <-answer, "w1 dialled 127.0.0.1:10260")
}

func TestPodsAreReachedOnTheirNode(t *testing.T) {
	kubeconfig := kubeapitest.Serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("watch") {
			<-r.Context().Done()
			return
		}
		list := corev1.PodList{Items: []corev1.Pod{*runningPod("w1", "10.42.1.5", 1)}}
		list.ResourceVersion = "1"
		_ = json.NewEncoder(w).Encode(list)
	})
	cp, _ := startPair(t, config.TunnelCluster, kubeconfig, patient)
	expect(t, who(cp.egress("10.42.1.5", 443)), "w1 dialled 10.42.1.5:443")
}

func TestStalledConnectionHoldsUpNoOther(t *testing.T) {
	cp, _ := startPair(t, config.TunnelAgent, "", nil)
	sent := make([]byte, 4<<20)
	_, _ = rand.Read(sent)
	stalled := must(cp.egress("w1", 10250))
	go func() {
		for {
			if _, err := stalled.Write(sent); err != nil {
				return
			}
		}
	}()
	var transfers sync.WaitGroup
	for range 4 {
		conn := must(cp.egress("w1", 10250))
		transfers.Go(func() {
			_, _ = conn.Write(sent)
			_ = conn.CloseWrite()
		})
		transfers.Go(func() {
			if got, err := io.ReadAll(conn); err != nil || !bytes.Equal(got, sent) {
				t.Errorf("got %d of %d bytes back, %v", len(got), len(sent), err)
			}
		})
	}
	transfers.Wait()
}

func TestSilentTunnelIsReplaced(t *testing.T) {
	cp, worker := startPair(t, config.TunnelAgent, "", func(times *timing) {
		times.heartbeat, times.silence, times.patience = 20*time.Millisecond, 2*time.Second, time.Minute
	})
	old := must(cp.egress("w1", 10250))
	worker.cut.Add(1)
	if _, err := io.ReadAll(old); err != nil {
		t.Errorf("a connection outlived its tunnel: %v", err)
	}
	expect(t, who(cp.egress("w1", 10250)), kubeletOfW1)
}

func TestNewTunnelReplacesTheOld(t *testing.T) {
	cp := newMachine(t, "cp1").start(config.AllRoles(), config.TunnelAgent, "")
	dead := must(tunnelv1.NewTunnelServiceClient(cp.dialAPI(cp.serveAPI(peer.Caller{Name: "w1"}))).Connect(t.Context()))
	must(dead.Recv())
	newMachine(t, "w1").start(workerRoles, config.TunnelAgent, "", cp)
	for {
		if _, err := dead.Recv(); err != nil {
			break
		}
	}
	expect(t, who(cp.egress("w1", 10250)), kubeletOfW1)
}

func TestRelayWorksWithTheTunnelDisabled(t *testing.T) {
	cp, _ := startPair(t, config.TunnelDisabled, "", nil)
	person := tunnelv1.NewTunnelServiceClient(cp.dialAPI(cp.serveAPI(peer.Caller{})))
	relay := func(name string) (answer string, err error) {
		stream := must(person.Relay(t.Context()))
		// Recv reports whatever makes these fail.
		_, _ = stream.Send(&tunnelv1.RelayRequest{Node: name}), stream.Send(&tunnelv1.RelayRequest{Data: []byte("who")})
		for err == nil {
			var message *tunnelv1.RelayResponse
			message, err = stream.Recv()
			answer += string(message.GetData())
		}
		return answer, err
	}
	answer, _ := relay("w1")
	expect(t, answer, "w1 dialled 127.0.0.1:9345")
	if _, err := relay("w2"); status.Code(err) != codes.Unavailable {
		t.Errorf("relay to a node with no tunnel: %v", err)
	}
	if _, err := must(person.Connect(t.Context())).Recv(); status.Code(err) != codes.PermissionDenied {
		t.Errorf("a person's tunnel: %v", err)
	}
}

func TestEtcdIsForServers(t *testing.T) {
	cp, worker := startPair(t, config.TunnelAgent, "", nil)
	dial := func(to *machine, roles config.Roles) string {
		return who(DialEtcd(t.Context(), to.dialAPI(to.serveAPI(peer.Caller{Name: "n", Roles: roles}))))
	}
	expect(t, dial(cp, config.Roles{config.RoleControlPlane}), "cp1 dialled 127.0.0.1:2379")
	expect(t, dial(cp, workerRoles), "only etcd and control-plane nodes")
	expect(t, dial(worker, config.AllRoles()), "does not have the etcd role")
}
