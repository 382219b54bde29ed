package upstream

import (
	"github.com/keelson-os/keelson/internal/addon"
	"github.com/keelson-os/keelson/internal/addon/loadbalancer"
	"github.com/keelson-os/keelson/internal/addon/policy"
	"github.com/keelson-os/keelson/internal/addon/storage"
)

func runAddons() int {
	return addon.Main([]addon.Addon{
		policy.Addon,

		storage.Addon,

		loadbalancer.Addon,
	})
}
