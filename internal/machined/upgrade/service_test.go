package upgrade

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"

	"github.com/keelson-os/keelson/internal/artifact"
	"github.com/keelson-os/keelson/internal/bootentry"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/platform"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
	"github.com/keelson-os/keelson/internal/statefile"
	upgradev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/upgrade/v1"
	"github.com/keelson-os/keelson/pkg/machinery/document"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

var builder, stranger = newKey(1), newKey(2)

func newKey(seed byte) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, ed25519.SeedSize))
}

func public(key ed25519.PrivateKey) []string {
	return []string{identity.FormatPublicKey(ed25519.PublicKey(key[ed25519.SeedSize:]))}
}

// folder implements storage with real files.
type folder string

func newFolder(t *testing.T) folder {
	f := folder(t.TempDir())
	must(t, os.Mkdir(f.path("esp"), 0o700))
	must(t, os.WriteFile(f.path("esp/"+bootentry.First(one.Release.RootHash)), one.uki, 0o600))
	must(t, os.WriteFile(f.path(layout.PartitionRootB), make([]byte, testSlotSize), 0o600))
	return f
}

func (f folder) path(name string) string { return filepath.Join(string(f), name) }
func (f folder) file() statefile.File[record] {
	return statefile.File[record]{Path: f.path("record"), Version: 1}
}
func (f folder) load() (record, error)            { return f.file().Load() }
func (f folder) save(r record) error              { return f.file().Save(r) }
func (f folder) size(string) (int64, error)       { return testSlotSize, nil }
func (f folder) name(string, string) error        { return nil }
func (f folder) open(slot string) (device, error) { return os.OpenFile(f.path(slot), os.O_RDWR, 0) }
func (f folder) entries(_ bool, use func(bootentry.Files) error) error {
	return use(bootentry.Dir(f.path("esp")))
}

// try does what the loader does to the entry that was activated.
func (f folder) try(t *testing.T) {
	pending, err := filepath.Glob(f.path("esp/*+1.efi"))
	if err != nil || len(pending) != 1 {
		t.Fatalf("the entries with a try are %v: %v", pending, err)
	}
	must(t, os.Rename(pending[0], strings.Replace(pending[0], "+1.efi", "+0-1.efi", 1)))
}

// served is one boot of a node, whose only trouble can be its kubelet.
type served struct {
	*testing.T
	*Node
	client  upgradev1.UpgradeServiceClient
	stuck   atomic.Bool
	wake    atomic.Value
	turnErr error
}

func serve(t *testing.T, disk folder, running testImage, cfg *document.Config, stuck bool) *served {
	run := t.TempDir()
	s := &served{T: t}
	s.stuck.Store(stuck)
	s.Node = &Node{
		slots: slots{disk: disk, running: running.Release, slot: layout.PartitionRootA, console: io.Discard, chunk: blockSize, checkpoint: 2 * blockSize},
		keys:  public(builder),
		files: runFiles{run + "/trial", run + "/waits", run + "/power", run + "/logs"},
		power: Power{
			TakeTurn: func(context.Context, bool) (func(), error) { return func() {}, s.turnErr },
			Reboot:   func() error { return nil },
		},
	}
	if running.Release != one.Release {
		s.slots.slot = layout.PartitionRootB
		must(t, os.WriteFile(s.files.trial, nil, 0o600))
	}
	own, known := s.Controllers()[0], make(chan struct{})
	own.Reconcile = func(ctx context.Context, tx *graph.Tx) error {
		<-known
		return s.reconcile(ctx, tx)
	}
	s.graph, _ = graphtest.Run(t, s.rest(cfg), own)
	close(known)
	graphtest.Await(t, s.graph, "the first look at the disk", func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.settled && s.graph.Settled()
	})
	listener, server := bufconn.Listen(mib), grpc.NewServer(grpc.WaitForHandlers(true))
	upgradev1.RegisterUpgradeServiceServer(server, s.Node)
	go func() { _ = server.Serve(listener) }()
	conn, err := grpc.NewClient("passthrough:node", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))
	must(t, err)
	t.Cleanup(func() { _ = conn.Close(); server.Stop() })
	s.client = upgradev1.NewUpgradeServiceClient(conn)
	return s
}

func (s *served) rest(cfg *document.Config) graph.Controller {
	return graph.Controller{
		Name:    "rest",
		Outputs: graph.Kinds{resources.Modules, resources.Volume, resources.Identity, resources.Addresses, resources.Config},
		Reconcile: func(_ context.Context, tx *graph.Tx) error {
			s.wake.Store(tx.Wake)
			resources.Modules.Set(tx, struct{}{})
			resources.Identity.Set(tx, builder)
			resources.Addresses.Set(tx, resources.AddressSet{})
			if cfg != nil {
				resources.Config.Set(tx, cfg)
			}
			for _, name := range []string{layout.PartitionMeta, layout.PartitionState, layout.PartitionEtcd, layout.PartitionData} {
				resources.Volume.SetID(tx, name, resources.VolumeStatus{})
			}
			if s.stuck.Load() {
				return wait.For("the kubelet")
			}
			return nil
		},
	}
}

func (s *served) offer(statement artifact.Statement, key ed25519.PrivateKey, keys ...string) (upgradev1.UpgradeService_StageClient, *upgradev1.StageResponse, error) {
	envelope, err := artifact.Sign(statement, key)
	must(s, err)
	stream, err := s.client.Stage(s.Context())
	must(s, err)
	must(s, stream.Send(&upgradev1.StageRequest{Offer: &upgradev1.Offer{Statement: envelope, ImageKeys: keys}}))
	first, err := stream.Recv()
	return stream, first, err
}

func complete(stream upgradev1.UpgradeService_StageClient, data []byte) error {
	err := errors.Join(stream.Send(&upgradev1.StageRequest{Data: data}), stream.CloseSend())
	for reply := (&upgradev1.StageResponse{}); err == nil && !reply.GetDone(); {
		reply, err = stream.Recv()
	}
	return err
}

func (s *served) expect(state upgradev1.IdleState) *upgradev1.SlotsResponse {
	s.Helper()
	reply, err := s.client.Slots(s.Context(), &upgradev1.SlotsRequest{})
	if err != nil || reply.GetIdleState() != state {
		s.Fatalf("got %v, %v; want %s", reply, err, state)
	}
	return reply
}

func (s *served) try(image testImage) error {
	return need(s.client.Activate(s.Context(), &upgradev1.ActivateRequest{RootHash: image.Release.RootHash}))
}

func (s *served) install(disk folder, image testImage) {
	stream, _, err := s.offer(image.Statement, builder)
	must(s, err)
	must(s, complete(stream, image.data()))
	must(s, s.try(image))
	disk.try(s.T)
}

func TestBadOffersChangeNothing(t *testing.T) {
	disk := newFolder(t)
	s := serve(t, disk, one, &document.Config{}, false)
	for words, edit := range map[string]func(*artifact.Statement){
		"architecture":        func(s *artifact.Statement) { s.Release.Architecture = "arm64" },
		"and the slot":        func(s *artifact.Statement) { s.Root.Size = testSlotSize },
		"cannot skip a minor": func(s *artifact.Statement) { s.Release.Kubernetes = "v1.39.0" },
		"already runs":        func(s *artifact.Statement) { *s = one.Statement },
	} {
		statement := two.Statement
		edit(&statement)
		_, _, err := s.offer(statement, builder)
		wantError(t, err, words)
	}
	_, _, err := s.offer(two.Statement, stranger, public(stranger)...)
	wantError(t, err, "trust.imageKeys")
	wantError(t, s.try(two), "holds no image")
	if exists(disk.path("record")) {
		t.Error("the record was written")
	}
}

func TestOtherBuildersAreTakenOnTrust(t *testing.T) {
	_, _, err := serve(t, newFolder(t), one, &document.Config{Trust: document.Trust{ImageKeys: public(stranger)}}, false).offer(two.Statement, stranger)
	must(t, err)
	_, _, err = serve(t, newFolder(t), one, nil, false).offer(newImage("v9.0.0", "v1.44.0").Statement, stranger, public(stranger)...)
	must(t, err)
}

func TestTransfersResumeTakeOverAndAreReadBack(t *testing.T) {
	s := serve(t, newFolder(t), one, &document.Config{}, false)
	stream, _, err := s.offer(two.Statement, builder)
	must(t, err)
	wantError(t, complete(stream, three.data()), "signed hash")

	stream, first, err := s.offer(two.Statement, builder)
	must(t, err)
	wantError(t, complete(stream, two.data()[first.GetOffset():3*blockSize+5]), "go on from there")
	s.expect(upgradev1.IdleState_IDLE_STATE_PARTIAL)
	wantError(t, s.try(two), "only part")

	stale, _, err := s.offer(two.Statement, builder)
	must(t, err)
	_, _, err = s.offer(three.Statement, builder)
	wantError(t, err, "under way")
	if stream, first, err = s.offer(two.Statement, builder); first.GetOffset() != 3*blockSize {
		t.Fatalf("goes on from %v: %v", first, err)
	}
	wantError(t, need(stale.Recv()), "taken over")
	must(t, complete(stream, two.data()[3*blockSize:]))
	if _, first, err = s.offer(two.Statement, builder); !first.GetDone() {
		t.Errorf("a staged image is asked for again: %v, %v", first, err)
	}

	wantError(t, s.try(three), "another image")
	s.turnErr = errors.New("not its turn")
	wantError(t, s.try(two), "not its turn")
	s.expect(upgradev1.IdleState_IDLE_STATE_STAGED)
}

func (s *served) awaitPass() {
	graphtest.Await(s.T, s.graph, "the trial to pass", func() bool {
		trial, _ := resources.Trial.Get(s.graph)
		r, _ := s.slots.disk.load()
		return !trial.OnTrial && r.Trial.Serial == 0 && len(s.graph.Waiting()) == len(othersWait(s.graph))
	})
	s.expect(upgradev1.IdleState_IDLE_STATE_PREVIOUS)
}

func TestNodeThatWasReadyMustBeReadyAgain(t *testing.T) {
	disk, cfg := newFolder(t), &document.Config{}
	serve(t, disk, one, cfg, false).install(disk, two)
	s := serve(t, disk, two, cfg, true)
	graphtest.Await(t, s.graph, "init to be told", func() bool {
		waits, _ := os.ReadFile(s.files.waits)
		return string(waits) == "the kubelet"
	})
	_, _, err := s.offer(three.Statement, builder)
	wantError(t, err, "still on trial")
	wantError(t, s.try(one), "still on trial")
	if trial, _ := resources.Trial.Get(s.graph); !trial.OnTrial || !s.Summary().OnTrial || len(s.graph.Waiting()) != 2 {
		t.Errorf("the node waits for %v", s.graph.Waiting())
	}
	s.stuck.Store(false)
	s.wake.Load().(func())()
	s.awaitPass()
	must(t, s.try(one))
}

func TestBlankNodePassesOnItsOwnHealth(t *testing.T) {
	disk := newFolder(t)
	serve(t, disk, one, nil, true).install(disk, two)
	serve(t, disk, two, nil, true).awaitPass()
}

func TestFailureIsShownWithItsLogs(t *testing.T) {
	disk := newFolder(t)
	serve(t, disk, one, nil, false).install(disk, two)
	report := bootentry.Report{Reason: "it hung", Logs: map[string]string{"init": "last words\n"}}
	must(t, need(bootentry.GiveUp(bootentry.Dir(disk.path("esp")), bootentry.ImageOf(two.Release.RootHash), report, false)))
	s := serve(t, disk, one, nil, false)
	logs, _, err := s.FailedLogs()
	if got := s.Summary().Failure; got != "v2.0.0 failed, and the node went back to v1.0.0: it hung." || logs["init"] != "last words\n" {
		t.Errorf("got %q, with the logs %v: %v", got, logs, err)
	}
	if got := s.expect(upgradev1.IdleState_IDLE_STATE_FAILED).GetFailure(); got.GetReason() != "it hung" {
		t.Errorf("got %v", got)
	}
}

func TestNamespacesHaveNoSlots(t *testing.T) {
	n := New(nil, platform.Platform{}, Power{}, io.Discard)
	if reply, err := n.Slots(t.Context(), nil); !strings.Contains(reply.GetUnsupported(), "namespaces") {
		t.Errorf("got %v, %v", reply, err)
	}
	wantError(t, need(n.Activate(t.Context(), nil)), "namespaces")
}
