// Package secrets owns what osctl must keep private: the cluster's keys, which
// are stored in secrets.age, and the person's own keys, which open that file.
// What a rotation does to the cluster's keys is decided here, without I/O.
package secrets
