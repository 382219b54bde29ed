package harness

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"regexp"
)

// MetricsPort is where tests have nodes serve their metrics.
const MetricsPort = "9346"

// TryScrape returns a node's metrics, as Prometheus would get them.
func (c *Cluster) TryScrape(node string) (string, error) {
	client := http.Client{Timeout: requestTimeout, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(ctx context.Context, _, address string) (net.Conn, error) { return c.Dial(ctx, address) },
	}}
	response, err := client.Get("http://" + net.JoinHostPort(c.Machine(node).Address, MetricsPort) + "/metrics")
	if err != nil {
		return "", err
	}
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		err = &StatusError{Code: response.StatusCode, Body: string(body)}
	}
	return string(body), errors.Join(err, response.Body.Close())
}

// WaitMetrics returns the first scrape that has a line for each regular expression, which leaves out "keelson_".
func (c *Cluster) WaitMetrics(node string, lines ...string) (text string) {
	c.t.Helper()
	c.Eventually("the metrics of "+node, func() (err error) {
		text, err = c.TryScrape(node)
		for _, line := range lines {
			if err == nil && !regexp.MustCompile("(?m)^keelson_"+line+"$").MatchString(text) {
				err = fmt.Errorf("no line matches %s in:\n%s", line, text)
			}
		}
		return err
	})
	return text
}

// Promtool returns the path of Prometheus' tool.
func Promtool(t T) string {
	t.Helper()
	if path, err := exec.LookPath("promtool"); err == nil {
		return path
	}
	return madeBy(t, "promtool", "tools", "promtool")
}
