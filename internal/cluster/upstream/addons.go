package upstream

import (
	"github.com/keelson-os/keelson/internal/addon"
)

func runAddons() int {
	return addon.Main([]addon.Addon{
		// NetworkPolicy

		// Local volumes

		// Load balancers
	})
}
