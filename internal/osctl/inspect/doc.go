// Package inspect asks a node what runs on it and what it holds, and shapes the
// answers for tables, JSON and DOT. Scripts rely on the names in the JSON.
package inspect
