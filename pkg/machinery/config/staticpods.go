package config

import (
	"encoding/json"
	"maps"
	"slices"
)

// podOutline is as much of a Pod as has to be right for a static one.
type podOutline struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name string `json:"name"`
	} `json:"metadata"`
	Spec struct {
		Containers []struct {
			Name  string `json:"name"`
			Image string `json:"image"`
		} `json:"containers"`
	} `json:"spec"`
}

func (r *report) checkStaticPods(p path, pods map[string]json.RawMessage) {
	for _, name := range slices.Sorted(maps.Keys(pods)) {
		if !dnsLabel().MatchString(name) {
			r.key(p.to(name), `%s is not a valid name for a pod; use up to 63 lower-case letters, digits and "-"`, quote(name))
		}
		before := len(r.faults)
		r.checkUpstream(p.to(name), pods[name], PodType)
		if len(r.faults) == before && !r.isBroken(p.to(name)) {
			r.checkPod(p.to(name), name, pods[name])
		}
	}
}

func (r *report) checkPod(p path, name string, manifest json.RawMessage) {
	pod := podOutline{APIVersion: "v1", Kind: "Pod"}
	if err := json.Unmarshal(manifest, &pod); err != nil || len(pod.Spec.Containers) == 0 {
		r.key(p, "%s has no containers; write a Pod's manifest under it, with spec.containers", p)
		return
	}
	if pod.APIVersion != "v1" || pod.Kind != "Pod" {
		r.key(p, "%s is a %s of %s, but the kubelet runs only a Pod of v1; apply it with kubectl instead", p, plain(pod.Kind), plain(pod.APIVersion))
	}
	if pod.Metadata.Name != "" && pod.Metadata.Name != name {
		r.key(p, "%s has the metadata.name %s; make the two names the same, or leave that one out", p, quote(pod.Metadata.Name))
	}
	for i, container := range pod.Spec.Containers {
		if container.Name == "" || container.Image == "" {
			r.key(p, "%s needs a name and an image", p.to("spec", "containers").item(i))
		}
	}
}
