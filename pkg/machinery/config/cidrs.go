package config

import (
	"net/netip"
	"strings"
)

// String joins the ranges with commas, as Kubernetes' flags take them.
func (c CIDRs) String() string {
	parts := make([]string, len(c))
	for i, prefix := range c {
		parts[i] = prefix.String()
	}
	return strings.Join(parts, ",")
}

// MarshalText implements encoding.TextMarshaler.
func (c CIDRs) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (c *CIDRs) UnmarshalText(text []byte) error {
	*c = nil
	if len(text) == 0 {
		return nil
	}
	for part := range strings.SplitSeq(string(text), ",") {
		prefix, err := netip.ParsePrefix(strings.TrimSpace(part))
		if err != nil {
			return err
		}
		*c = append(*c, prefix)
	}
	return nil
}
