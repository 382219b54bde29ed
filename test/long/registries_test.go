package long

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	corev1 "k8s.io/api/core/v1"

	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

// registrySite has a registry that deals in tokens, a mirror with another password, a
// mirror without TLS, and a registry whose password only pods know.
type registrySite struct{ origin, mirror, plain, tenants *harness.Registry }

// TestRegistries has steps that can each be selected alone.
func TestRegistries(t *testing.T) {
	c := harness.Create(t, harness.Options{ControlPlanes: 1})
	s := registrySite{
		origin:  c.ServeRegistry(harness.RegistryOptions{Port: 5001, Username: "ada", Tokens: true}),
		mirror:  c.ServeRegistry(harness.RegistryOptions{Port: 5002, Username: "bob"}),
		plain:   c.ServeRegistry(harness.RegistryOptions{Port: 5003, PlainHTTP: true}),
		tenants: c.ServeRegistry(harness.RegistryOptions{Port: 5004, Username: "eve"}),
	}
	c.LoadDemo()
	c.RunPods(harness.DemoPod("bystander", "cp1"))
	bystander := func() string { return c.WaitPod("bystander").Status.ContainerStatuses[0].ContainerID }
	before := bystander()
	c.UseRegistry(s.origin)
	c.UseRegistry(s.mirror)
	c.EditRegistry(s.tenants.Host, func(r *config.Registry) { r.CA, r.Mirrors = s.tenants.CA, []string{} })
	c.EditRegistry(s.origin.Host, func(r *config.Registry) { r.Mirrors = []string{"http://" + s.plain.Host, s.mirror.Host + "/cache"} })
	c.EditRegistry(config.AnyRegistry, func(r *config.Registry) { r.Mirrors, r.Fallback = []string{s.mirror.Host + "/all"}, new(false) })
	c.Apply()

	c.Run(t, "MirrorsInOrder", s.mirrorsInOrder)
	c.Run(t, "MirrorForAll", s.mirrorForAll)
	c.Run(t, "PullSecrets", s.pullSecrets)
	c.Run(t, "Debug", s.debug)
	c.Run(t, "NoFallback", s.noFallback)
	c.Run(t, "WrongPassword", s.wrongPassword)
	if now := bystander(); now != before {
		t.Errorf("a pod's container went from %s to %s", before, now)
	}
	c.Run(t, "RotateAndRestore", s.rotateAndRestore)
	for _, r := range []*harness.Registry{s.origin, s.mirror, s.plain, s.tenants} {
		if slices.ContainsFunc(r.Requests(), func(got harness.RegistryRequest) bool {
			return !slices.Contains([]string{"", r.Password, "wrong for " + r.Host}, got.Password)
		}) {
			t.Errorf("%s was sent another host's password", r.Host)
		}
	}
}

func podOfImage(name, image string) *corev1.Pod {
	pod := harness.DemoPod(name, "cp1")
	pod.Spec.Containers[0].Image = image
	return pod
}

// runVariant runs a pod, checks which of the images that PushDemo made it has, and removes it.
func runVariant(c *harness.Cluster, pod *corev1.Pod, variant string) {
	c.RunPods(pod)
	c.Must(harness.Match("^"+variant+"$", c.Exec(pod.Name, "echo $VARIANT")))
	c.Kubectl("delete", "pod", pod.Name)
}

// failToPull leaves the pod trying, until the caller deletes it.
func failToPull(c *harness.Cluster, pod *corev1.Pod, words string) {
	c.Must(c.API().Create(c.Context(), harness.Namespace+"/pods", pod))
	c.Eventually("the pull of "+pod.Name+" to fail", func() error {
		return harness.Match(words, c.Kubectl("get", "pod", pod.Name, "-o", "jsonpath={.status.containerStatuses[0].state.waiting.message}"))
	})
}

func (s registrySite) mirrorsInOrder(t *testing.T, c *harness.Cluster) {
	s.plain.PushDemo("first:v1")
	s.mirror.PushDemo("cache/first:v1")
	s.mirror.PushDemo("cache/second:v1")
	runVariant(c, podOfImage("first", s.origin.Host+"/first:v1"), "first:v1")
	runVariant(c, podOfImage("second", s.origin.PushDemo("second:v1")), "cache/second:v1")
	runVariant(c, podOfImage("third", s.origin.PushDemo("third:v1")), "third:v1")
	if s.mirror.Asked("/first/") || s.origin.Asked("/second/manifests") || !s.plain.Asked("/third/") || !s.mirror.Asked("/cache/third/") {
		t.Errorf("the order is wrong:\n%v\n%v\n%v", s.plain.Requests(), s.mirror.Requests(), s.origin.Requests())
	}
}

func (s registrySite) mirrorForAll(_ *testing.T, c *harness.Cluster) {
	s.mirror.PushDemo("all/team/app:v1")
	runVariant(c, podOfImage("unlisted", "unlisted.test/team/app:v1"), "all/team/app:v1")
	runVariant(c, podOfImage("direct", s.mirror.PushDemo("direct:v1")), "direct:v1")

	// Once a host is taken out of the file, the mirror for all serves it too.
	c.EditRegistry("gone.test", func(r *config.Registry) { r.Mirrors = []string{} })
	c.Apply()
	c.Edit(func(file *config.Cluster) { delete(file.Registries, "gone.test") })
	c.Apply()
	s.mirror.PushDemo("all/gone:v1")
	runVariant(c, podOfImage("gone", "gone.test/gone:v1"), "all/gone:v1")
}

func (s registrySite) pullSecrets(t *testing.T, c *harness.Cluster) {
	pod := podOfImage("tenant", s.tenants.PushDemo("tenant:v1"))
	failToPull(c, pod, "no basic auth credentials")
	c.Kubectl("delete", "pod", pod.Name)
	c.Kubectl("create", "secret", "docker-registry", "login", "--docker-server", s.tenants.Host, "--docker-username", s.tenants.Username, "--docker-password", s.tenants.Password)
	pod.Spec.ImagePullSecrets = []corev1.LocalObjectReference{{Name: "login"}}
	runVariant(c, pod, "tenant:v1")
	// A secret for another host does not stand in the way of the node's own login.
	pod.Spec.Containers[0].Image = s.origin.PushDemo("beside:v1")
	runVariant(c, pod, "beside:v1")

	// A mirror is offered the pod's secret in place of its own, as the docs warn, and the pull goes on past it.
	locked := c.ServeRegistry(harness.RegistryOptions{Port: 5005, Username: "dan"})
	c.UseRegistry(locked)
	c.EditRegistry(s.tenants.Host, func(r *config.Registry) { r.Mirrors = []string{locked.Host} })
	c.Apply()
	pod.Spec.Containers[0].Image = s.tenants.PushDemo("behind:v1")
	runVariant(c, pod, "behind:v1")
	if !slices.ContainsFunc(locked.Requests(), func(got harness.RegistryRequest) bool { return got.Password == s.tenants.Password }) {
		t.Error("containerd no longer offers a pod's secret to mirrors; take the warning out of docs/registries.md")
	}
	c.EditRegistry(s.tenants.Host, func(r *config.Registry) { r.Mirrors = []string{} })
	c.Apply()
}

func (s registrySite) debug(_ *testing.T, c *harness.Cluster) {
	s.mirror.PushDemo("cache/mirrored:v1")
	c.Must(harness.Match("cache/mirrored:v1", debugger{"cp1", s.origin.Host + "/mirrored:v1"}.sh(c, "echo $VARIANT")))
	c.Must(harness.Match("tools:v1", debugger{"cp1", s.origin.PushDemo("tools:v1")}.sh(c, "echo $VARIANT")))
	c.Refuses("wants a login", debugger{"cp1", s.tenants.PushDemo("tools:v1")}.args("true")...)
}

func (s registrySite) noFallback(t *testing.T, c *harness.Cluster) {
	c.EditRegistry(s.origin.Host, func(r *config.Registry) { r.Fallback = new(false) })
	c.Apply()
	asked, image := len(s.origin.Requests()), s.origin.PushDemo("unmirrored:v1")
	failToPull(c, podOfImage("unmirrored", image), "not found")
	c.Refuses("has no such image", debugger{"cp1", image}.args("true")...)
	findings, err := c.TryOsctl("doctor")
	c.Must(harness.Match("unmirrored:v1 cannot be pulled, though its registry answers", fmt.Sprint(findings, err)))
	if now := s.origin.Requests(); len(now) > asked {
		t.Errorf("the registry was asked for %v", now[asked:])
	}
	c.Kubectl("delete", "pod", "unmirrored")
	c.EditRegistry(s.origin.Host, func(r *config.Registry) { r.Fallback = nil })
	c.Apply()
}

func (s registrySite) wrongPassword(_ *testing.T, c *harness.Cluster) {
	c.OsctlWithInput("wrong for "+s.mirror.Host, "registry-password", s.mirror.Host)
	c.Apply()
	pod := podOfImage("locked", s.mirror.PushDemo("locked:v1"))
	failToPull(c, pod, "401 Unauthorized")
	c.Kubectl("delete", "pod", pod.Name)
	c.UseRegistry(s.mirror)
	c.Apply()
	runVariant(c, pod, "locked:v1")
}

func (s registrySite) rotateAndRestore(_ *testing.T, c *harness.Cluster) {
	c.Patience = 15 * time.Minute
	c.Osctl(rotateArgs(c, "all")...)
	runVariant(c, podOfImage("rotated", s.origin.PushDemo("rotated:v1")), "rotated:v1")

	backup := c.Backup("registries")
	c.Osctl("cluster", "wipe", "cp1", "--yes")
	c.Must(errors.Join(os.Remove(c.File()), os.Remove(c.SecretsFile())))
	c.Osctl(c.RestoreArgs(backup)...)
	waitAPI(c)
	runVariant(c, podOfImage("restored", s.origin.PushDemo("restored:v1")), "restored:v1")
}

func TestLoadedImagesStay(t *testing.T) {
	const loaded = "keelson.invalid/loaded:v1"
	c := harness.Create(t, harness.Options{ControlPlanes: 1})
	registry := c.ServeRegistry(harness.RegistryOptions{Port: 5001})
	c.UseRegistry(registry)
	c.Apply()
	c.LoadDemo()
	tag, err := name.NewTag(loaded)
	c.Must(err)
	c.Must(tarball.WriteToFile(c.TempPath("loaded.tar"), tag, c.DemoVariant("loaded")))
	c.Osctl("images", "load", c.TempPath("loaded.tar"))
	pod := podOfImage("loaded", loaded)
	pod.Spec.Containers[0].ImagePullPolicy = corev1.PullNever

	c.Run(t, "Collection", func(_ *testing.T, c *harness.Cluster) {
		collectImages(c, registry.PushDemo("pulled:v1"))
		runVariant(c, pod, "loaded")
	})
	c.Run(t, "RebootThenCollection", func(_ *testing.T, c *harness.Cluster) {
		c.Osctl("reboot", "-n", "cp1")
		c.WaitReady()
		waitAPI(c)
		collectImages(c, registry.PushDemo("pulled:v2"))
		runVariant(c, pod, "loaded")
	})
	c.Run(t, "Remove", func(t *testing.T, c *harness.Cluster) {
		c.RunPods(pod)
		id := c.WaitPod(pod.Name).Status.ContainerStatuses[0].ImageID
		c.Refuses("pod default/loaded runs", "images", "remove", loaded, "--yes")
		c.Kubectl("delete", "pod", pod.Name)
		c.Must(harness.Match("cp1: removed "+loaded, c.Osctl("images", "remove", loaded, "--yes")))
		if listed := c.Osctl("images", "list"); strings.Contains(listed, loaded) || strings.Contains(listed, id) || !strings.Contains(listed, harness.DemoImage) {
			t.Errorf("the node has:\n%s", listed)
		}
		failToPull(c, pod, "not present with pull policy of Never")
		c.Refuses("there is no image "+loaded, "images", "remove", loaded, "--yes")
		c.Refuses("is no image name", "images", "remove", "A B", "--yes")
	})
}

// collectImages has the kubelet find its disk full, and so remove every image that it may. The pulled one shows that it has.
func collectImages(c *harness.Cluster, pulled string) {
	runVariant(c, podOfImage("pulled", pulled), "pulled:v.")
	c.Must(harness.Match(pulled, c.Osctl("images", "list")))
	c.EditNode("cp1", func(n *config.Node) {
		n.Kubelet.Config = []byte(`{"imageMinimumGCAge": "1ms", "evictionHard": {"imagefs.available": "99.999%"}}`)
	})
	c.Apply()
	c.Eventually("the kubelet to collect "+pulled, func() error {
		if strings.Contains(c.Osctl("images", "list"), pulled) {
			return errors.New("it is there")
		}
		return nil
	})
	c.EditNode("cp1", func(n *config.Node) { n.Kubelet.Config = nil })
	c.Apply()
}
