// Package ntp speaks the simple form of NTP in RFC 4330: a client for the nodes,
// and a server for local clusters. It never sets a clock, and the client never
// reads the date of one.
package ntp

// Port is where servers listen.
const Port = 123
