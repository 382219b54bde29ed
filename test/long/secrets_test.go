package long

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"
	corev1 "k8s.io/api/core/v1"

	"github.com/keelson-os/keelson/internal/layout"
	// The package that serves every call also makes each known to protoregistry.
	_ "github.com/keelson-os/keelson/internal/machined/api"
	"github.com/keelson-os/keelson/internal/osctl/inspect"
	"github.com/keelson-os/keelson/internal/osctl/project"
	inspectv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/inspect/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
	"github.com/keelson-os/keelson/test/harness"
)

// harmless is the name of a pod and the value of a label. Each search must find it, and nothing else.
const harmless = "marker-that-is-harmless"

// plot is a node with secrets planted on it.
type plot struct {
	harness.Planted
	reader ed25519.PrivateKey
	// kinds and services are all that the node has, and has logs of. paths are where secrets lie.
	kinds, services, paths []string
}

func TestPlantedSecretsStayHidden(t *testing.T) {
	t.Setenv("OSCTL_IDENTITY", "")
	c := harness.Create(t, harness.Options{ControlPlanes: 1})
	t.Setenv("OSCTL_HOME", c.Home)
	p := newPlot(t, c)
	c.Run(t, "the search finds them where they are", p.findsThem)
	c.Run(t, "support", p.support)
	c.Run(t, "get", p.get)
	c.Run(t, "logs", p.logs)
	c.Run(t, "files", p.files)
	c.Run(t, "every call of a reader", p.calls)
	c.Run(t, "processes", podsHaveProcesses)
	c.Run(t, "diff", p.diff)
}

func setPasswords(c *harness.Cluster) {
	files, err := project.Open(c.File())
	c.Must(err)
	c.Must(files.SetProxyPassword(rand.Text() + "@:/%"))
	c.Must(files.SetRegistryPassword("registry.test", rand.Text()+"@:/%"))
	c.Must(files.SetS3Credentials(document.S3Credentials{AccessKey: rand.Text(), SecretKey: rand.Text()}))
}

// newPlot gives the node a proxy, a registry and a bucket that do not answer, as it is errors that tend to quote secrets.
func newPlot(t *testing.T, c *harness.Cluster) *plot {
	public, reader, err := ed25519.GenerateKey(nil)
	c.Must(err)
	setPasswords(c)
	c.Edit(func(file *config.Cluster) {
		file.Trust.People["reader"] = config.Person{Role: config.AccessReader, Key: identity.FormatPublicKey(public)}
		file.Registries = map[string]config.Registry{"registry.test": {Username: "ada"}}
		file.Backup.S3 = config.S3{Endpoint: "http://127.0.0.1:9000", Region: "test", Bucket: "backups"}
	})
	c.EditNode("cp1", func(n *config.Node) {
		n.Proxy.URL, n.Labels = "http://ada@127.0.0.1:3128", map[string]string{"mark": harmless}
		n.APIServer.AuditPolicy.Rules = []config.AuditRule{{Level: config.AuditRequestResponse}}
	})
	// This one answers, and refuses the password that it is sent.
	refusing := c.ServeRegistry(harness.RegistryOptions{Port: 5000, Username: "ada", Tokens: true})
	c.UseRegistry(refusing)
	c.EditRegistry(refusing.Host, func(r *config.Registry) { r.Username = "nobody" })
	c.EditNode("cp1", func(n *config.Node) { n.Proxy.NoProxy = []string{refusing.Host} })
	c.Apply()
	c.LoadDemo()
	failToPull(c, podOfImage("refused", refusing.PushDemo("app:v1")), "401 Unauthorized")
	c.Refuses("cannot pull", debugger{"cp1", refusing.Host + "/app:v1"}.args("true")...)
	p := &plot{Planted: c.PlantedInFiles("cp1"), reader: reader}
	p.Add(harmless, []byte(harmless))

	value := rand.Text()
	p.Add("a Kubernetes Secret", []byte(value))
	c.Kubectl("create", "secret", "generic", "planted", "--from-literal", "key="+value)
	pod, unpulled := harness.DemoPod(harmless, "cp1"), harness.DemoPod("unpulled", "cp1")
	pod.Spec.Volumes = []corev1.Volume{{Name: "secret", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "planted"}}}}
	main := &pod.Spec.Containers[0]
	main.VolumeMounts = []corev1.VolumeMount{{Name: "secret", MountPath: "/secret"}}
	main.Env = []corev1.EnvVar{{Name: "VALUE", ValueFrom: &corev1.EnvVarSource{
		SecretKeyRef: &corev1.SecretKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: "planted"}, Key: "key"},
	}}}
	// The value is also in its arguments and its log, and the file is held open.
	main.Command = []string{"sh", "-c", "exec 3</secret/key; echo $(VALUE); sleep 1000000 & wait"}
	unpulled.Spec.Containers[0].Image = "registry.test/none:v1"
	c.Must(c.API().Create(t.Context(), harness.Namespace+"/pods", unpulled))
	c.RunPods(pod, harness.HostPod("host", "cp1"))
	c.Eventually("a pull to fail at the proxy", func() error { return harness.Match("proxyconnect", c.Osctl("logs", "containerd")) })
	c.Refuses("127.0.0.1:9000", "backup", "create")

	p.addNodesOwn(t, c)
	p.kinds = slices.Sorted(maps.Keys(harness.Get[json.RawMessage](c, "cp1", "kinds")))
	// Asked for a log that it lacks, a node names all that it has.
	_, err = c.TryOsctl("logs", "none")
	c.Must(harness.Match(`this node has .*apiserver, .*kube-audit, kubelet, machined`, fmt.Sprint(err)))
	p.services = strings.Split(regexp.MustCompile(`this node has (.*)`).FindStringSubmatch(err.Error())[1], ", ")
	return p
}

// addNodesOwn has a privileged pod find the keys that the node has made for itself.
func (p *plot) addNodesOwn(t *testing.T, c *harness.Cluster) {
	read := func(file string) string {
		p.paths = append(p.paths, strings.TrimPrefix(file, harness.HostRoot))
		return c.Exec("host", "cat "+file) + "\n"
	}
	for file := range strings.FieldsSeq(c.Exec("host", "find "+harness.HostRoot+layout.RunDir+"/pki "+harness.HostRoot+"/var/lib/kubelet/pki -type f -exec grep -l 'PRIVATE KEY' {} +")) {
		p.AddPEM(t, "the key in "+strings.TrimPrefix(file, harness.HostRoot), read(file))
	}
	for file := range strings.FieldsSeq(c.Exec("host", "ls "+harness.HostRoot+"/var/lib/kubelet/pods/*/volumes/*/*/token")) {
		p.Add("a pod's token", []byte(strings.Split(strings.TrimSpace(read(file)), ".")[2]))
	}
	// Base64 of the key's 64 bytes is the only string of that length in the file.
	for field := range strings.SplitSeq(read(harness.HostRoot+layout.StateDir+"/identity.json"), `"`) {
		if key, err := base64.StdEncoding.DecodeString(field); err == nil && len(key) == ed25519.PrivateKeySize {
			p.Add("the node's identity key", ed25519.PrivateKey(key).Seed())
		}
	}
	read(c.Exec("host", "ls "+harness.HostRoot+"/var/lib/kubelet/pods/*/volumes/*/secret/key"))
	pid := strings.Split(c.Exec("host", "grep -ls 'exec 3<[/]secret' /proc/[0-9]*/cmdline | head -1"), "/")[2]
	p.paths = append(p.paths, layout.StateDir+"/config.json", "/etc/../run/keelson/proxy.env", "/var/run/keelson/proxy.env", layout.RunDir+"/registries.toml")
	for _, name := range []string{"environ", "cmdline", "mem", "fd/3", "root/secret/key", "cwd/secret/key", "task/" + pid + "/environ"} {
		p.paths = append(p.paths, "/proc/"+pid+"/"+name)
	}
}

// check searches everything that one way of looking has given, by where it came from.
func (p *plot) check(t *testing.T, seen map[string][]byte) {
	t.Helper()
	marked, size := false, 0
	for where, data := range seen {
		size += len(data)
		for _, name := range p.In(data) {
			if name == harmless {
				marked = true
			} else {
				t.Errorf("%s shows %s", where, name)
			}
		}
	}
	if !marked {
		t.Errorf("none of the %d answers has the harmless marker, so the search shows nothing", len(seen))
	}
	t.Logf("searched %d answers, of %d bytes, for %d secrets", len(seen), size, len(p.Planted)-1)
}

// findsThem shows that the secrets are on the node, and that the search sees through their encodings there.
func (p *plot) findsThem(t *testing.T, c *harness.Cluster) {
	onNode, _ := c.TryExec("host", "for file in "+strings.Join(p.paths, " ")+"; do cat "+harness.HostRoot+"$file | tr -d '\\0' || true; done")
	missing := maps.Clone(p.Planted)
	for _, name := range p.In([]byte(onNode)) {
		delete(missing, name)
	}
	// These never leave the admin's machine, or only for an encrypted disk.
	if got, want := slices.Sorted(maps.Keys(missing)), []string{
		"the admin's key", "the claim seed", "the machine CA's key", "the node's disk key", "the recovery key",
	}; !slices.Equal(got, want) || p.Planted["the node's identity key"] == nil {
		t.Errorf("not found on the node: %q; want only %q", got, want)
	}
	secret := p.Planted["the recovery key"][0]
	for _, form := range []string{string(secret), hex.EncodeToString(secret), fmt.Sprintf("%d", secret), "key" + base64.URLEncoding.EncodeToString(append([]byte("x"), secret...))} {
		if found := p.In([]byte("before " + form + " after")); !slices.Equal(found, []string{"the recovery key"}) {
			t.Errorf("one form of the recovery key gives %q", found)
		}
	}
}

// unpackArchive returns the files by their names below the archive's folder.
func unpackArchive(c *harness.Cluster, archive string) map[string][]byte {
	unzipped, err := gzip.NewReader(strings.NewReader(archive))
	c.Must(err)
	files, entries := map[string][]byte{}, tar.NewReader(unzipped)
	for header, err := entries.Next(); !errors.Is(err, io.EOF); header, err = entries.Next() {
		c.Must(err)
		_, name, _ := strings.Cut(header.Name, "/")
		files[name], err = io.ReadAll(entries)
		c.Must(err)
	}
	return files
}

func (p *plot) support(t *testing.T, c *harness.Cluster) {
	files := unpackArchive(c, c.Osctl("support", "--to", "-"))
	p.check(t, files)
	for _, name := range []string{"status.json", "graph.dot", "logs/etcd.log", "resources/settings.jsonl", "config-history.jsonl", "audit.jsonl", "containers.json", "files/proc-meminfo", "sockets.txt"} {
		if len(files["nodes/cp1/"+name]) == 0 {
			t.Errorf("the archive lacks %s:\n%s", name, files["manifest.json"])
		}
	}

	key, err := identity.MarshalPrivateKey(p.reader)
	c.Must(err)
	asReader := *c
	asReader.Env = []string{"OSCTL_IDENTITY=" + string(key)}
	files = unpackArchive(c, asReader.Osctl("support", "--to", "-"))
	p.check(t, files)
	c.Must(harness.Match(`(?s)"leftOut".*"audit.jsonl".*"files/etc-hosts".*role reader`, string(files["manifest.json"])))
}

func (p *plot) get(t *testing.T, c *harness.Cluster) {
	seen := map[string][]byte{}
	for _, kind := range p.kinds {
		seen["get "+kind] = []byte(c.Osctl("get", kind) + c.Osctl("get", kind, "-o", "json"))
	}
	p.check(t, seen)
}

func (p *plot) logs(t *testing.T, c *harness.Cluster) {
	seen := map[string][]byte{}
	for _, service := range p.services {
		seen["logs "+service] = []byte(c.Osctl("logs", service))
	}
	p.check(t, seen)
}

// files has an admin try to read every file of the node, but for the programs and modules of its image.
func (p *plot) files(t *testing.T, c *harness.Cluster) {
	api, seen, refused := inspectv1.NewInspectServiceClient(c.ClientWithKey("cp1", nil).Conn()), map[string][]byte{}, 0
	read := func(file string) error {
		stream, err := api.ReadFile(c.Deadline(), &inspectv1.ReadFileRequest{Path: file})
		return inspect.Receive(stream, err, func(m *inspectv1.ReadFileResponse) error {
			seen[file] = append(seen[file], m.GetData()...)
			return nil
		})
	}
	for _, file := range p.paths {
		if err := read(file); status.Code(err) != codes.FailedPrecondition {
			t.Errorf("%s: got %v; want it refused", file, err)
		}
	}
	for folders := []string{"/"}; len(folders) > 0; folders = folders[1:] {
		stream, err := api.ListFiles(c.Deadline(), &inspectv1.ListFilesRequest{Path: folders[0]})
		// Processes and their files come and go.
		_ = inspect.Receive(stream, err, func(m *inspectv1.ListFilesResponse) error {
			seen["ls"] = fmt.Append(seen["ls"], m)
			for _, file := range m.GetFiles() {
				switch name := file.GetPath(); {
				// Threads have the files of their process over again.
				case name == "/usr", path.Base(name) == "task" && strings.HasPrefix(name, "/proc/"):
				case file.GetMode()[0] == 'd':
					folders = append(folders, name)
				case path.Base(name) != "exe" && read(name) != nil:
					refused++
				}
			}
			return nil
		})
	}
	p.check(t, seen)
	t.Logf("%d files were refused", refused)
	for _, file := range []string{"/etc/resolv.conf", "/proc/1/status", "/sys/devices/virtual/net/lo/mtu", "/var/log/keelson/kubelet.log", layout.StateDir + "/cluster.json",
		layout.RunDir + "/services/kubelet/config.json", layout.RunDir + "/services/containerd/config.toml", "/var/lib/keelson/etc-cni/net.d/10-keelson.conflist"} {
		if len(seen[file]) == 0 {
			t.Errorf("%s was not read", file)
		}
	}
}

// calls finds what a reader may call by trying everything, with every name that might lead to a secret.
func (p *plot) calls(t *testing.T, c *harness.Cluster) {
	conn, seen := c.ClientWithKey("cp1", p.reader), map[string][]byte{}
	words := slices.Concat(p.kinds, p.services, p.paths, []string{"cp1", "default", harmless, layout.StateDir, layout.RunDir})
	protoregistry.GlobalFiles.RangeFiles(func(file protoreflect.FileDescriptor) bool {
		for i := range file.Services().Len() {
			for methods, j := file.Services().Get(i).Methods(), 0; j < methods.Len(); j++ {
				method := methods.Get(j)
				if answers, allowed := tryMethod(t.Context(), conn, method, words); allowed {
					seen[string(method.FullName())] = answers
				}
			}
		}
		return true
	})
	p.check(t, seen)
	allowed := strings.Join(slices.Sorted(maps.Keys(seen)), " ")
	t.Logf("a reader may call: %s", allowed)
	c.Must(harness.Match(`ListContainers .*Processes .*ConfigHistory .*Get .*GetConfig .*Logs`, allowed))
}

// tryMethod sends its requests at once, as a stream that never ends takes its whole time for each.
func tryMethod(ctx context.Context, conn *client.Client, method protoreflect.MethodDescriptor, words []string) (all []byte, allowed bool) {
	requests := requestsOf(method, words)
	answers := make([][]byte, len(requests))
	var code codes.Code
	if answers[0], code = tryCall(ctx, conn, method, requests[0]); code == codes.PermissionDenied || code == codes.Unimplemented {
		return nil, false
	}
	var calls sync.WaitGroup
	for i := 1; i < len(requests); i++ {
		calls.Go(func() { answers[i], _ = tryCall(ctx, conn, method, requests[i]) })
	}
	calls.Wait()
	return slices.Concat(answers...), true
}

// requestsOf returns the empty request, and those with one field set.
func requestsOf(method protoreflect.MethodDescriptor, words []string) []proto.Message {
	requests := []proto.Message{dynamicpb.NewMessage(method.Input())}
	add := func(field protoreflect.FieldDescriptor, value protoreflect.Value) {
		request := dynamicpb.NewMessage(method.Input())
		if field.IsList() {
			request.Mutable(field).List().Append(value)
		} else {
			request.Set(field, value)
		}
		requests = append(requests, request)
	}
	for fields, i := method.Input().Fields(), 0; i < fields.Len(); i++ {
		switch field := fields.Get(i); field.Kind() {
		case protoreflect.BoolKind:
			add(field, protoreflect.ValueOfBool(true))
		case protoreflect.StringKind:
			for _, word := range words {
				add(field, protoreflect.ValueOfString(word))
			}
		}
	}
	return requests
}

// tryCall returns the answers as they were sent, and the error's words. It hangs up on a stream that goes on.
func tryCall(ctx context.Context, conn *client.Client, method protoreflect.MethodDescriptor, request proto.Message) (answers []byte, _ codes.Code) {
	limit := time.Minute
	if method.IsStreamingServer() {
		limit = 10 * time.Second
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	stream, err := conn.Conn().NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, fmt.Sprintf("/%s/%s", method.Parent().FullName(), method.Name()))
	if err == nil {
		// Receiving says why, if these fail.
		_, _ = stream.SendMsg(request), stream.CloseSend()
	}
	for err == nil {
		answer := dynamicpb.NewMessage(method.Output())
		if err = stream.RecvMsg(answer); err == nil {
			answers, err = proto.MarshalOptions{}.MarshalAppend(answers, answer)
		}
	}
	return append(answers, err.Error()...), status.Code(err)
}

func (p *plot) diff(t *testing.T, c *harness.Cluster) {
	setPasswords(c)
	for name, forms := range c.PlantedInFiles("cp1") {
		p.Planted[name] = append(p.Planted[name], forms...)
	}
	c.EditNode("cp1", func(n *config.Node) { n.Labels["again"] = harmless })
	seen := map[string][]byte{}
	for _, flags := range [][]string{{}, {"-o", "json"}} {
		run := c.Start(append([]string{"apply-config", "--dry-run"}, flags...)...)
		run.Wait()
		c.Must(harness.Match(`(?i)secrets`, run.Output()))
		seen[run.String()] = []byte(run.Output())
	}
	p.check(t, seen)
}

func podsHaveProcesses(t *testing.T, c *harness.Cluster) {
	c.Must(errors.Join(
		harness.Match(`(?m)default/`+harmless+` +sh$`, c.Osctl("ps", "--args")),
		harness.Match(`(?m)^cp1 +\d+ +\d+ +61 .* apiserver +\S+ .*--secure-port`, c.Osctl("ps", "--args")),
		harness.Match(`tmpfs .*kubernetes.io~secret/secret`, c.Osctl("mounts")),
		harness.Match(`listen .*:10250 .* kubelet`, c.Osctl("sockets", "--listening"))))
	t.Log(c.Osctl("du", "/var", "--depth", "2"))
}
