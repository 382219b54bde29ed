package bench

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"
	"text/template"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson-os/keelson/internal/layout"
)

// kubeadm drives machines that run stock/init.
type kubeadm struct {
	*site
	values values
	// addresses are looked up before any clock starts.
	addresses map[string]string
	disks     map[string]string
}

// values fill the templates in testdata.
type values struct {
	versions
	Endpoint, Token, CertificateKey string
	ControlPlane                    bool
}

func (r stockRoot) boot(t *testing.T, controlPlanes int) (*site, system) {
	k := r.bootMachines(t, controlPlanes)
	return k.site, k
}

func (r stockRoot) bootMachines(t *testing.T, count int) *kubeadm {
	s := newSite(t, count, "--image", r.dir)
	k := &kubeadm{site: s, addresses: map[string]string{}, disks: map[string]string{}, values: values{
		versions: r.versions, Endpoint: net.JoinHostPort(s.first, "6443"), Token: "abcdef.0123456789abcdef", CertificateKey: strings.Repeat("ab", 32),
	}}
	for i := range count {
		k.locate(fmt.Sprint("cp", i+1))
	}
	return k
}

func (k *kubeadm) locate(node string) {
	k.addresses[node], k.disks[node] = k.Machine(node).Address, k.OnDisk(node, layout.DataDir, "")
}

// request trusts any server: the machines' network is the cluster's own.
func (k *kubeadm) request(method, target, body string, certificates ...tls.Certificate) ([]byte, error) {
	transport := &http.Transport{DialContext: k.dial, DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true, Certificates: certificates}}
	request, err := http.NewRequestWithContext(k.Context(), method, target, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	answer, err := (&http.Client{Transport: transport, Timeout: k.Patience}).Do(request)
	if err != nil {
		return nil, err
	}
	text, err := io.ReadAll(answer.Body)
	if answer.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s\n%s", target, answer.Status, text)
	}
	return text, errors.Join(err, answer.Body.Close())
}

// run waits for kubeadm, and only starts another program.
func (k *kubeadm) run(node, program string, args ...string) {
	k.t.Helper()
	_, err := k.request(http.MethodPost, "https://"+k.addresses[node]+":9345/"+program+"?"+url.Values{"arg": args}.Encode(), "")
	k.Must(err)
}

func (k *kubeadm) render(file string, v values) []byte {
	var text bytes.Buffer
	k.Must(template.Must(template.ParseFiles("testdata/"+file)).Execute(&text, v))
	return text.Bytes()
}

func (k *kubeadm) runWith(node string, configuration []byte, args ...string) {
	k.t.Helper()
	k.Must(os.WriteFile(k.disks[node]+"/kubeadm.yaml", configuration, 0o600))
	k.run(node, "kubeadm", append(args, "--config", layout.DataDir+"/kubeadm.yaml")...)
}

// found joins the others one after another, as etcd takes one learner at a time.
func (k *kubeadm) found(controlPlanes []string) (string, func()) {
	k.runWith("cp1", k.render("init.yaml", k.values), "init", fmt.Sprint("--upload-certs=", len(controlPlanes) > 1))
	kubeconfig := k.disks["cp1"] + "/etc/kubernetes/admin.conf"
	k.connect(kubeconfig)
	k.create(k.render("flannel.yaml", k.values))
	server := k.values
	server.ControlPlane = true
	for _, node := range controlPlanes[1:] {
		k.runWith(node, k.render("join.yaml", server), "join")
	}
	return kubeconfig, func() {}
}

func (k *kubeadm) create(manifests []byte) {
	client, err := dynamic.NewForConfig(k.config)
	k.Must(err)
	for document := range bytes.SplitSeq(manifests, []byte("\n---\n")) {
		var object unstructured.Unstructured
		k.Must(yaml.Unmarshal(document, &object))
		resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
		_, err := client.Resource(resource).Namespace(object.GetNamespace()).Create(k.Deadline(), &object, metav1.CreateOptions{})
		k.Must(err)
	}
}

func (k *kubeadm) join(worker string) {
	k.locate(worker)
	k.runWith(worker, k.render("join.yaml", k.values), "join")
}

func (k *kubeadm) voters() (count int, err error) {
	files := k.disks["cp1"] + "/etc/kubernetes/pki/apiserver-etcd-client"
	pair, err := tls.LoadX509KeyPair(files+".crt", files+".key")
	if err != nil {
		return 0, err
	}
	text, err := k.request(http.MethodPost, "https://"+k.first+":2379/v3/cluster/member/list", "{}", pair)
	if err != nil {
		return 0, err
	}
	var list struct{ Members []struct{ IsLearner bool } }
	err = json.Unmarshal(text, &list)
	for _, member := range list.Members {
		if !member.IsLearner {
			count++
		}
	}
	return count, err
}

// counts leaves out the init, where a real machine would have systemd and more.
func (*kubeadm) counts(program string) bool { return program != "init" }
