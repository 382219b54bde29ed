package command_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	recoveryv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/recovery/v1"
	tunnelv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/tunnel/v1"
	"github.com/keelson-os/keelson/pkg/machinery/document"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// settling is how long a machine is not ready after a change. It spans a poll.
const settling = 200 * time.Millisecond

// machine stands in for a node: its TLS and its checks of documents are the
// real ones, and the rest follows machine.proto. The lab's lock guards it.
type machine struct {
	machinev1.UnimplementedMachineServiceServer
	tunnelv1.UnimplementedTunnelServiceServer
	lab     *lab
	name    string
	address string
	code    identity.ClaimCode

	server           *grpc.Server
	listener         *bufconn.Listener
	config           *document.Config
	changed          time.Time
	member           bool
	boots, instances int
	admission        uint64
	log              []string
	loaded           int64
	// dropAnswer has machined die after it has carried out the next request.
	dropAnswer bool
	// failList has the next ListNodes fail.
	failList bool
	// notYet is how many more changes of its links it puts off.
	notYet int
	disk   disk
	trials
	// revision is that of its etcd data, and backups are on its disk.
	revision int64
	backups  map[string][]byte
}

func (m *machine) lock() func() {
	m.lab.mu.Lock()
	return m.lab.mu.Unlock
}

func (m *machine) start() {
	defer m.lock()()
	if m.lab.closed {
		return
	}
	m.instances++
	m.listener = bufconn.Listen(1 << 16)
	m.server = grpc.NewServer(grpc.Creds(credentials.NewTLS(&tls.Config{ClientAuth: tls.RequireAnyClientCert, GetCertificate: m.certificate})))
	machinev1.RegisterMachineServiceServer(m.server, m)
	tunnelv1.RegisterTunnelServiceServer(m.server, m)
	m.registerUpgrades()
	recoveryv1.RegisterRecoveryServiceServer(m.server, recoverer{m: m})
	go func(server *grpc.Server, listener net.Listener) { _ = server.Serve(listener) }(m.server, m.listener)
}

func (m *machine) stop() {
	unlock := m.lock()
	server := m.server
	m.server, m.listener = nil, nil
	unlock()
	if server != nil {
		server.Stop()
	}
}

// cycle stops the machine, changes it while it is down, and starts it.
func (m *machine) cycle(change func()) {
	m.stop()
	m.lab.do(change)
	m.start()
}

func (m *machine) wipe() { m.config, m.member, m.trials = nil, false, trials{old: m.old} }

func (m *machine) certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	defer m.lock()()
	if m.config == nil {
		certificate, err := identity.BlankCertificate(m.code)
		return &certificate, err
	}
	return &tls.Certificate{Certificate: [][]byte{m.config.Secrets.APICertificate}, PrivateKey: m.config.Secrets.APIKey}, nil
}

func (m *machine) waitingFor() string {
	settings := m.running()
	switch {
	case m.pending != nil && !m.how.GetStage():
		return "its trial to end"
	case m.admission > settings.Generation:
		return "admission"
	case m.disk.onTrial:
		return "the trial to end"
	case m.config.Trust.Epoch > max(m.lab.data.epoch, 1):
		return "the restored cluster"
	case !m.member:
		return "a cluster"
	case m.disk.lagging, time.Since(m.changed) < settling, settings.Spec.Labels["stuck"] != "":
		return "the kubelet"
	}
	for _, server := range settings.Servers {
		// A server that moves by its links stays in touch with the others.
		if other := m.lab.machines[server.Name]; other != nil && other.address != server.Address && !other.hasLinks() && !m.hasLinks() {
			return "etcd at " + server.Address
		}
	}
	return ""
}

func (m *machine) Status(context.Context, *machinev1.StatusRequest) (*machinev1.StatusResponse, error) {
	defer m.lock()()
	response := &machinev1.StatusResponse{Version: "v1.2.3", BootId: strconv.Itoa(m.boots), InstanceId: strconv.Itoa(m.instances)}
	m.disk.describe(response)
	if m.config == nil {
		return response, nil
	}
	m.judge()
	settings := m.running()
	response.Config = m.state()
	m.lab.founded = m.lab.founded || settings.Founder == m.name
	if m.lab.founded && m.admission <= settings.Generation {
		m.member, m.lab.joined[m.name], response.ClusterId = true, true, "c1"
		if settings.Spec.Roles.Server() {
			response.Etcd = machinev1.EtcdRole_ETCD_ROLE_VOTER
		}
	} else {
		response.AdmissionGeneration = m.admission
	}
	response.Name, response.Roles, response.Generation = m.name, settings.Spec.Roles.Strings(), settings.Generation
	if _, bad := settings.Spec.Sysctls["vm.no_such_knob"]; bad {
		response.ConfigErrors = []string{"the kernel has no sysctl vm.no_such_knob"}
	}
	reason := m.waitingFor()
	if response.Ready = reason == ""; !response.Ready {
		response.WaitingFor = []*machinev1.Wait{{Reason: reason}, {Reason: "something later"}}
	}
	return response, nil
}

func (m *machine) GetConfig(context.Context, *machinev1.GetConfigRequest) (*machinev1.GetConfigResponse, error) {
	defer m.lock()()
	if m.config == nil {
		return &machinev1.GetConfigResponse{}, nil
	}
	return &machinev1.GetConfigResponse{
		Trust: m.config.Bundle.Trust, Settings: m.config.Bundle.Settings,
		SecretsGeneration: m.config.Secrets.Generation, SecretsDigest: document.Digest(m.config.Secrets), Recovers: true,
		State: m.state(), Pending: m.pendingSettings(),
	}, nil
}

// disturb records a change, and whether another server had yet to recover from one.
func (m *machine) disturb(what string) {
	for _, other := range m.lab.machines {
		if other != m && m.member && other.member && m.config.Settings.Spec.Roles.Server() &&
			other.config.Settings.Spec.Roles.Server() && time.Since(other.changed) < settling {
			m.lab.overlaps++
		}
	}
	m.changed, m.lab.journal = time.Now(), append(m.lab.journal, what+" "+m.name)
}

// answer ends a request that was carried out under the lock, and then runs after.
func (m *machine) answer(unlock, after func()) {
	drop := m.dropAnswer
	m.dropAnswer = false
	unlock()
	switch {
	case drop:
		m.cycle(after)
	case after != nil:
		time.AfterFunc(settling, func() { m.cycle(after) })
	}
}

func (m *machine) ApplyConfig(_ context.Context, r *machinev1.ApplyConfigRequest) (*machinev1.ApplyConfigResponse, error) {
	defer m.answer(m.lock(), nil)
	next, changed, err := document.Accept(m.config, document.Bundle{Trust: r.GetTrust(), Secrets: r.GetSecrets(), Settings: r.GetSettings()})
	if err != nil {
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	if changed && !r.GetDryRun() {
		if err := m.take(next, r); err != nil {
			return nil, err
		}
		m.lab.applied()
	}
	return &machinev1.ApplyConfigResponse{Changed: changed, Generation: next.Settings.Generation}, nil
}

func (m *machine) Reboot(context.Context, *machinev1.RebootRequest) (*machinev1.RebootResponse, error) {
	defer m.answer(m.lock(), func() { m.boots, m.changed = m.boots+1, time.Now() })
	m.disturb("reboot")
	return &machinev1.RebootResponse{}, nil
}

func (m *machine) RestartService(_ context.Context, r *machinev1.RestartServiceRequest) (*machinev1.RestartServiceResponse, error) {
	var after func()
	if r.GetService() == "machined" {
		after = func() {}
	}
	defer m.answer(m.lock(), after)
	m.disturb("restart")
	return &machinev1.RestartServiceResponse{}, nil
}

func (m *machine) Shutdown(_ context.Context, r *machinev1.ShutdownRequest) (*machinev1.ShutdownResponse, error) {
	defer m.lock()()
	if m.lab.refusal != "" && !r.GetForce() {
		return nil, status.Error(codes.FailedPrecondition, m.lab.refusal)
	}
	m.disturb("shutdown")
	time.AfterFunc(settling, m.stop)
	return &machinev1.ShutdownResponse{}, nil
}

func (m *machine) Reset(context.Context, *machinev1.ResetRequest) (*machinev1.ResetResponse, error) {
	defer m.answer(m.lock(), m.wipe)
	m.lab.journal = append(m.lab.journal, "reset "+m.name)
	return &machinev1.ResetResponse{}, nil
}

func (m *machine) RemoveNode(_ context.Context, r *machinev1.RemoveNodeRequest) (*machinev1.RemoveNodeResponse, error) {
	defer m.answer(m.lock(), nil)
	if m.lab.refusal != "" {
		return nil, status.Error(codes.FailedPrecondition, m.lab.refusal)
	}
	delete(m.lab.joined, r.GetName())
	m.lab.journal = append(m.lab.journal, fmt.Sprintf("%s removes %s", m.name, r.GetName()))
	return &machinev1.RemoveNodeResponse{}, nil
}

func (m *machine) ListNodes(context.Context, *machinev1.ListNodesRequest) (*machinev1.ListNodesResponse, error) {
	defer m.lock()()
	if m.failList {
		m.failList = false
		return nil, status.Error(codes.Unavailable, "etcd is electing a leader")
	}
	response := &machinev1.ListNodesResponse{Nodes: []*machinev1.JoinedNode{{Name: "long-gone", Removed: true}}}
	for name := range m.lab.joined {
		response.Nodes = append(response.Nodes, &machinev1.JoinedNode{Name: name})
	}
	return response, nil
}

func (m *machine) Get(r *machinev1.GetRequest, stream machinev1.MachineService_GetServer) error {
	if r.GetKind() != "things" {
		return status.Errorf(codes.NotFound, "there is no kind %q", r.GetKind())
	}
	if err := stream.Send(&machinev1.GetResponse{Kind: "things", Id: "a", Version: "1", Owner: "o", Spec: []byte("{\n \"n\": 1}")}); err != nil {
		return err
	}
	err := stream.Send(&machinev1.GetResponse{Kind: "things", Id: "b", Version: "2", Owner: "o", Sensitive: true})
	if r.GetWatch() {
		<-stream.Context().Done()
	}
	return err
}

func (m *machine) Logs(r *machinev1.LogsRequest, stream machinev1.MachineService_LogsServer) error {
	if r.GetBoot() == -1 {
		return stream.Send(&machinev1.LogsResponse{Data: []byte("last words\n")})
	}
	for sent, first := 0, true; first || r.GetFollow(); first = false {
		unlock := m.lock()
		// A stopped server does not wait for its handlers, and the log may be the next boot's by now.
		if stream.Context().Err() != nil {
			unlock()
			return nil
		}
		if first && r.GetTail() > 0 {
			sent = max(0, len(m.log)-int(r.GetTail()))
		}
		text := strings.Join(m.log[sent:], "")
		sent = len(m.log)
		unlock()
		// Messages need not end where lines do.
		for chunk := range slices.Chunk([]byte(text), 3) {
			if err := stream.Send(&machinev1.LogsResponse{Data: chunk}); err != nil {
				return err
			}
		}
		select {
		case <-stream.Context().Done():
			return nil
		case <-time.After(10 * time.Millisecond):
		}
	}
	return nil
}

func (m *machine) LoadImages(stream machinev1.MachineService_LoadImagesServer) error {
	var size int64
	for {
		request, err := stream.Recv()
		if err == io.EOF {
			break
		}
		if err != nil {
			return err
		}
		size += int64(len(request.GetData()))
	}
	unlock := m.lock()
	m.loaded = size
	m.answer(unlock, nil)
	return stream.SendAndClose(&machinev1.LoadImagesResponse{Images: []*machinev1.Image{{Name: "demo", Size: size}}})
}

func (m *machine) ListImages(context.Context, *machinev1.ListImagesRequest) (*machinev1.ListImagesResponse, error) {
	defer m.lock()()
	return &machinev1.ListImagesResponse{Images: []*machinev1.Image{{Name: "demo", Size: m.loaded, Pinned: true}}}, nil
}

func (m *machine) Relay(stream tunnelv1.TunnelService_RelayServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	conn, err := m.lab.dial(stream.Context(), func(to *machine) bool { return to.name == first.GetNode() && to.config != nil })
	if err != nil {
		return status.Error(codes.Unavailable, "the node has no tunnel")
	}
	go func() {
		defer func() { _ = conn.Close() }()
		for request, err := stream.Recv(); err == nil; request, err = stream.Recv() {
			if _, err := conn.Write(request.GetData()); err != nil {
				return
			}
		}
	}()
	for n, data := 0, []byte(nil); err == nil; n, err = conn.Read(data) {
		if err := stream.Send(&tunnelv1.RelayResponse{Data: data[:n]}); err != nil {
			return err
		}
		data = make([]byte, 4096)
	}
	return nil
}
