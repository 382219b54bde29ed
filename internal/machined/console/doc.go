// Package console tells whoever watches the machine's screen or serial line how
// to reach the node, how to claim it, and what it is waiting for.
package console
