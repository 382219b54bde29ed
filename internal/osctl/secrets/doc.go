// Package secrets owns what osctl must keep private: the cluster's keys, which
// are stored in secrets.age, and the person's own key, which opens that file.
package secrets
