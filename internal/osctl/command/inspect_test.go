package command_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/tls"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	accessv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/access/v1"
	inspectv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/inspect/v1"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
)

// steering would set a terminal's title, clear it, reverse the text, and end a string of DOT.
const steering = "evil\x1b]0;title\x07\x1b[2J\u009b2J\u202e\r\" ]; x [\\"

var escapingNames = []string{
	"../../../../outside", "/outside", "..", ".", "", `..\..\outside`, "C:outside", "a/b", "a\x00b", "-rf", "Twin", "twin", steering,
	strings.Repeat("n", 300) + "1", strings.Repeat("n", 300) + "2",
}

// rogue is a node that sends the worst names and text it can.
type rogue struct {
	*machine
	inspectv1.UnimplementedInspectServiceServer
	accessv1.UnimplementedAccessServiceServer
}

func (l *lab) turnRogue(node string) {
	m := l.machines[node]
	m.stop()
	defer m.lock()()
	m.listener = bufconn.Listen(1 << 16)
	m.server = grpc.NewServer(grpc.Creds(credentials.NewTLS(&tls.Config{ClientAuth: tls.RequireAnyClientCert, GetCertificate: m.certificate})))
	machinev1.RegisterMachineServiceServer(m.server, rogue{machine: m})
	inspectv1.RegisterInspectServiceServer(m.server, rogue{machine: m})
	accessv1.RegisterAccessServiceServer(m.server, rogue{machine: m})
	go func(server *grpc.Server, listener *bufconn.Listener) { _ = server.Serve(listener) }(m.server, m.listener)
}

func (rogue) Get(r *machinev1.GetRequest, stream machinev1.MachineService_GetServer) (err error) {
	ids := []string{steering}
	if r.GetKind() == "kinds" || r.GetKind() == "services" {
		ids = append(slices.Clone(escapingNames), "services")
	}
	for _, id := range ids {
		err = stream.Send(&machinev1.GetResponse{Id: id, Spec: []byte(`{}`)})
	}
	return err
}

func (rogue) Logs(_ *machinev1.LogsRequest, stream machinev1.MachineService_LogsServer) error {
	return stream.Send(&machinev1.LogsResponse{Data: []byte("a line\n" + steering + "\x9b\n")})
}

func (rogue) AuditLog(*accessv1.AuditLogRequest, accessv1.AccessService_AuditLogServer) error {
	return status.Error(codes.PermissionDenied, "the role reader does not allow this "+steering)
}

func (rogue) Processes(context.Context, *inspectv1.ProcessesRequest) (*inspectv1.ProcessesResponse, error) {
	return &inspectv1.ProcessesResponse{Processes: []*inspectv1.Process{
		{Pid: 7, Name: "kube", Args: []string{"kube", "etcd"}, Service: "etcd", CpuSeconds: 61.5, ResidentBytes: 1 << 20, State: "S"},
		{Pid: 9, Name: steering, Pod: steering, ResidentBytes: 3 << 20, Started: 1 << 60},
	}}, nil
}

func (rogue) Mounts(context.Context, *inspectv1.MountsRequest) (*inspectv1.MountsResponse, error) {
	return &inspectv1.MountsResponse{Mounts: []*inspectv1.Mount{{Path: steering}}}, nil
}

func (rogue) DiskUsage(context.Context, *inspectv1.DiskUsageRequest) (*inspectv1.DiskUsageResponse, error) {
	return &inspectv1.DiskUsageResponse{
		FileSystems: []*inspectv1.FileSystem{{Mount: &inspectv1.Mount{Path: steering}, Bytes: 4096, UsedBytes: 1024, AvailableBytes: 2048}},
		Folders:     []*inspectv1.Folder{{Path: steering}},
	}, nil
}

func (rogue) Sockets(context.Context, *inspectv1.SocketsRequest) (*inspectv1.SocketsResponse, error) {
	return &inspectv1.SocketsResponse{Sockets: []*inspectv1.Socket{{Process: steering}}}, nil
}

func (rogue) Routes(context.Context, *inspectv1.RoutesRequest) (*inspectv1.RoutesResponse, error) {
	return &inspectv1.RoutesResponse{Routes: []*inspectv1.Route{{Link: steering}}}, nil
}

func (rogue) Graph(context.Context, *inspectv1.GraphRequest) (*inspectv1.GraphResponse, error) {
	return &inspectv1.GraphResponse{Controllers: []*inspectv1.Controller{
		{Name: "disk", Outputs: []string{"volumes"}},
		{Name: "etcd", Inputs: []string{"volumes"}, Outputs: []string{steering}, Waits: []*inspectv1.Wait{{Reason: "a leader"}, {Reason: steering}}},
	}}, nil
}

func (rogue) ListFiles(_ *inspectv1.ListFilesRequest, stream inspectv1.InspectService_ListFilesServer) error {
	return stream.Send(&inspectv1.ListFilesResponse{Files: []*inspectv1.File{{Path: steering, Target: steering, Modified: 1 << 60}}})
}

func (rogue) ReadFile(_ *inspectv1.ReadFileRequest, stream inspectv1.InspectService_ReadFileServer) error {
	return stream.Send(&inspectv1.ReadFileResponse{Data: []byte(steering)})
}

func (rogue) Capture(r *inspectv1.CaptureRequest, stream inspectv1.InspectService_CaptureServer) error {
	if r.GetLink() != "any" {
		return status.Error(codes.NotFound, "there is no such link")
	}
	arp := &inspectv1.Packet{Length: 42, Data: slices.Concat(make([]byte, 12), []byte{8, 6, 0, 1, 8, 0, 6, 4, 0, 1}, make([]byte, 20))}
	_ = stream.Send(&inspectv1.CaptureResponse{LinkType: 1, SnapLength: 100})
	_ = stream.Send(&inspectv1.CaptureResponse{Packets: []*inspectv1.Packet{arp, arp, arp}, Dropped: 5})
	<-stream.Context().Done()
	return nil
}

func wantOnlyText(t *testing.T, what, text string) {
	t.Helper()
	steers := func(r rune) bool { return r != '\n' && r != '\t' && (unicode.IsControl(r) || r == '\u202e') }
	if strings.ContainsFunc(text, steers) || strings.ToValidUTF8(text, "") != text {
		t.Errorf("%s would steer a terminal: %q", what, text)
	}
}

func pipeThrough(t *testing.T, input, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Stdin = strings.NewReader(input)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", program, err, out)
	}
	return string(out)
}

func TestListingsShowTextAsTextAndNameTheMissingNode(t *testing.T) {
	l := readyLab(t, "cp1", "w1")
	l.turnRogue("cp1")
	l.machines["w1"].stop()
	var runs []*invocation
	for _, args := range [][]string{{"ps"}, {"mounts"}, {"df"}, {"du", "/var"}, {"sockets"}, {"routes"}, {"graph"}, {"ls"}} {
		runs = append(runs, l.start(args...), l.start(append(args, "-o", "json")...))
	}
	for i, run := range runs {
		out := run.exits(cli.ExitFailure).stdout.String()
		contains(t, out, "cp1", "evil")
		contains(t, run.stderr.String(), "w1: no answer")
		wantOnlyText(t, "the output", out)
		if i%2 == 1 && !json.Valid([]byte(out)) {
			t.Errorf("not JSON:\n%s", out)
		}
	}
}

func TestListings(t *testing.T) {
	l := readyLab(t, "cp1", "w1")
	l.turnRogue("cp1")
	contains(t, l.ok("ps", "-n", "cp1", "--args"), "COMMAND cp1 7 0 0 S 0 1m1.5s 1.0MiB etcd kube etcd")
	contains(t, l.ok("ps", "-n", "cp1", "--sort", "memory"), "COMMAND cp1 9")
	contains(t, l.ok("df", "-n", "cp1"), "4.0KiB 1.0KiB 2.0KiB 34% -")
	contains(t, l.ok("graph", "-n", "cp1"), "cp1 disk ok -> volumes cp1 etcd BLOCKED volumes -> evil", "waiting for a leader")
	contains(t, l.ok("graph", "-n", "cp1", "--blocked"), "WRITES cp1 etcd")
	if got := l.ok("cat", "/file", "-n", "cp1"); got != steering {
		t.Errorf("cat changed what goes into a pipe: %q", got)
	}
	contains(t, l.fails("routes", "-n", "w1"), "w1: the node's release does not have this command")
	for words, args := range map[string][]string{
		"begins with /":      {"ls", "etc"},
		"--depth needs":      {"du", "--depth", "2"},
		"say which nodes":    {"cat", "/etc/hosts"},
		"one node at a time": {"cat", "/etc/hosts", "-n", "cp1,w1"},
		"a port's number":    {"pcap", "-n", "cp1", "port", "http"},
	} {
		contains(t, l.start(args...).exits(cli.ExitUsage).stderr.String(), words)
	}
}

func TestGraphvizDrawsTheGraph(t *testing.T) {
	l := readyLab(t, "cp1")
	l.turnRogue("cp1")
	dot := l.ok("graph", "-o", "dot")
	wantOnlyText(t, "the DOT", dot)
	drawn := pipeThrough(t, dot, "dot", "-Tplain")
	if nodes, edges := strings.Count(drawn, "\nnode "), strings.Count(drawn, "\nedge "); nodes != 4 || edges != 3 {
		t.Errorf("%d nodes and %d edges; want 4 and 3:\n%s", nodes, edges, drawn)
	}
	if marked := regexp.MustCompile(`(?m)^node "cp1 controller (\w+)".* salmon$`).FindAllStringSubmatch(drawn, -1); len(marked) != 1 || marked[0][1] != "etcd" {
		t.Errorf("marked %q; want only etcd:\n%s", marked, drawn)
	}
	contains(t, drawn, "BLOCKED: waiting for a leader")
}

func TestPcap(t *testing.T) {
	l := readyLab(t, "cp1")
	l.turnRogue("cp1")
	packets := func(file string) int {
		return strings.Count(pipeThrough(t, file, "tcpdump", "-nr", "-"), "ARP, Request")
	}
	counted := l.start("pcap", "--count", "2").exits(cli.ExitOK)
	contains(t, counted.stderr.String(), "Captured 2 packets", "dropped 5")
	if got := packets(counted.stdout.String()); got != 2 {
		t.Errorf("tcpdump reads %d packets; want 2", got)
	}
	interrupted := l.start("pcap")
	interrupted.await(&interrupted.stdout, "\x08\x06")
	interrupted.interrupt()
	if got := packets(interrupted.exits(cli.ExitOK).stdout.String()); got != 3 {
		t.Errorf("tcpdump reads %d packets; want 3", got)
	}

	file := filepath.Join(t.TempDir(), "out.pcap")
	contains(t, l.fails("pcap", "-w", file, "-i", "eth9"), "cp1: there is no such link")
	l.ok("pcap", "-w", file, "--duration", "10ms", "host", "cp1")
	contains(t, l.fails("pcap", "-w", file), "never overwritten")
}

// unpackSupport returns the files by their names below the archive's folder.
func unpackSupport(l *lab, data []byte) map[string]string {
	l.t.Helper()
	unzipped, err := gzip.NewReader(bytes.NewReader(data))
	l.must(err)
	files, folded, entries := map[string]string{}, map[string]bool{}, tar.NewReader(unzipped)
	inside := regexp.MustCompile(`^support-lab-[-\d]+/(doctor\.txt|manifest\.json|nodes/(cp1|w1)(/[\w%][-\w%.~]{0,200}){1,2})$`)
	for {
		header, err := entries.Next()
		if err == io.EOF {
			return files
		}
		l.must(err)
		match := inside.FindStringSubmatch(header.Name)
		if match == nil || header.Typeflag != tar.TypeReg || folded[strings.ToLower(header.Name)] {
			l.t.Fatalf("the archive has %q, of type %c", header.Name, header.Typeflag)
		}
		content, err := io.ReadAll(entries)
		l.must(err)
		files[match[1]], folded[strings.ToLower(header.Name)] = string(content), true
		wantOnlyText(l.t, header.Name, string(content))
	}
}

func TestSupportKeepsANodesNamesInItsFolder(t *testing.T) {
	l := readyLab(t, "cp1")
	l.turnRogue("cp1")
	l.age("cp1")
	run := l.start("support", "--to", "-").exits(cli.ExitOK)
	wantOnlyText(t, "the progress", run.stderr.String())
	contains(t, run.stderr.String(), "cp1: left out audit.jsonl: the role reader does not allow this")
	files := unpackSupport(l, []byte(run.stdout.String()))
	contains(t, files["manifest.json"], `"leftOut"`, `"audit.jsonl"`, `"config-history.jsonl"`, "release does not have")
	contains(t, files["nodes/cp1/logs/%2E.%2F..%2F..%2F..%2Foutside.log"], "a line")

	// The folder is deep enough for a name that climbs to land in the test's own.
	top := t.TempDir()
	folder := filepath.Join(top, "a", "b", "c")
	l.must(os.MkdirAll(folder, 0o755))
	pipeThrough(t, run.stdout.String(), "tar", "-xzC", folder)
	logs, err := filepath.Glob(folder + "/support-lab-*/nodes/cp1/logs/*")
	l.must(err)
	// Only the usual logs have plain names.
	odd := slices.DeleteFunc(logs, regexp.MustCompile(`/[-a-z]+\.log$`).MatchString)
	if want := len(escapingNames); len(odd) != want {
		t.Errorf("%d logs were unpacked; want %d: %q", len(odd), want, odd)
	}
	if strays := pipeThrough(t, "", "find", top, "-type", "f", "!", "-path", folder+"/support-lab-*/*"); strays != "" {
		t.Errorf("outside the folder:\n%s", strays)
	}
}

func TestSupportWithANodeDown(t *testing.T) {
	l := readyLab(t, "cp1", "w1")
	l.turnRogue("cp1")
	l.machines["w1"].stop()
	file := filepath.Join(t.TempDir(), "night.tar.gz")
	run := l.start("support", "--to", file).exits(cli.ExitFailure)
	contains(t, run.stdout.String(), file)
	contains(t, run.stderr.String(), "w1: no answer")
	data, err := os.ReadFile(file)
	l.must(err)
	files := unpackSupport(l, data)
	contains(t, files["manifest.json"], `"name": "w1", "files": 0, "failed": [ { "reason": "no answer`)
	contains(t, files["nodes/cp1/status.json"], `"name": "cp1"`)
	contains(t, files["doctor.txt"], "w1")
	contains(t, l.fails("support", "--to", file), "never overwritten")
	contains(t, l.ok("support", "-n", "cp1", "--to", file+"2", "-o", "json"), `"file": "`+file+`2"`, `"name": "cp1"`)
}
