package unattended

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// volume is a NoCloud or config-drive volume that was found. It has data or an err.
type volume struct {
	device string
	data   []byte
	err    error
}

// choose takes the one bundle among the volumes, and passes over those beside it,
// since Proxmox and OpenStack may attach one of their own. It returns nil for no volumes.
func choose(volumes []volume) *resources.OfferStatus {
	var offer *resources.OfferStatus
	var problems []string
	for _, v := range volumes {
		switch problem := v.problem(); {
		case problem != "":
			problems = append(problems, problem)
		case offer == nil:
			offer = &resources.OfferStatus{Bundle: v.data, Source: v.device}
		case !bytes.Equal(offer.Bundle, v.data):
			return &resources.OfferStatus{Problem: fmt.Sprintf("%s and %s hold different bundles; detach one", offer.Source, v.device)}
		}
	}
	if offer != nil || len(problems) == 0 {
		return offer
	}
	return &resources.OfferStatus{Problem: strings.Join(problems, ", and ") + "; make a volume with: osctl render NODE --format nocloud"}
}

// problem repeats nothing of the user-data, which may hold passwords.
func (v volume) problem() string {
	if v.err != nil {
		return fmt.Sprintf("the volume on %s is of no use (%v)", v.device, v.err)
	}
	if _, err := document.ParseBundle(v.data); !errors.Is(err, document.ErrMalformed) {
		return ""
	}
	what := "not a whole Keelson bundle"
	if bytes.HasPrefix(v.data, []byte("#cloud-config")) {
		what = "a cloud-config, which Keelson does not run"
	} else if bytes.HasPrefix(v.data, []byte("#!")) {
		what = "a script, which Keelson does not run"
	}
	return fmt.Sprintf("the user-data on %s is %s", v.device, what)
}
