package config

// StorageAddon is the default StorageClass.
type StorageAddon struct {
	// Enabled is true unless it is set. False removes the class, and keeps the volumes.
	Enabled *bool `json:"enabled,omitempty"`
}

// On reports whether the add-on runs.
func (s StorageAddon) On() bool { return Addon{s.Enabled}.On() }

func (r *report) checkStorageAddon(path, StorageAddon) {}
