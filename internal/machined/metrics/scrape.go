package metrics

import (
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// scrape takes the figures of one request.
type scrape chan<- prometheus.Metric

type label struct{ name, value string }

// add makes a counter of a name that ends in _total, and a gauge of any other.
func (s scrape) add(name, help string, value float64, labels ...label) {
	kind := prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	pairs := prometheus.Labels{}
	for _, l := range labels {
		pairs[l.name] = strings.ToValidUTF8(l.value, "?")
	}
	s <- prometheus.MustNewConstMetric(prometheus.NewDesc("keelson_"+name, help, nil, pairs), kind, value)
}

// moment adds nothing for the zero time.
func (s scrape) moment(name, help string, at time.Time, labels ...label) {
	if !at.IsZero() {
		s.add(name, help, float64(at.Unix()), labels...)
	}
}

func truth(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}
