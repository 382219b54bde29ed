package config

// StorageAddon is the default StorageClass.
type StorageAddon struct {
	// Enabled is true unless it is set. False removes the class, and keeps the volumes.
	Enabled *bool `json:"enabled,omitempty"`
	// Volume names the extra disk, under volumes, that holds the class's new volumes. Only nodes that have it then get
	// any. The default is each node's own disk.
	Volume string `json:"volume,omitempty"`
}

// On reports whether the add-on runs.
func (s StorageAddon) On() bool { return Addon{s.Enabled}.On() }

func (r *report) checkStorageAddon(p path, s StorageAddon) {
	if s.Volume != "" && (len(s.Volume) > maxVolumeName || !dnsLabel().MatchString(s.Volume)) {
		r.value(p.to("volume"), "%s is not a volume's name; give that of an extra disk, as it stands under a node's volumes", quote(s.Volume))
	}
}

// checkStorageDisk takes the cluster before the defaults are merged.
func (r *report) checkStorageDisk(c *Cluster) {
	name := c.Addons.Storage.Volume
	_, found := c.Defaults.Volumes[name]
	for _, node := range c.Nodes {
		_, has := node.Volumes[name]
		found = found || has
	}
	if !found && c.Addons.Storage.On() && len(name) <= maxVolumeName && dnsLabel().MatchString(name) {
		r.value(path{"addons", "storage", "volume"}, "no node has the volume %s, so no claim could be met; add it under a node's volumes", quote(name))
	}
}
