// Package config owns the node's config and identity on the STATE partition.
// It is the only way in for a config, whether from the API, the disk or a seed.
//
// config.json holds only what the node keeps. Settings that are tried or staged
// lie beside it, so going back needs no write, a power cut is a way back too,
// and a release that knows neither boots what was kept. Trust and secrets are
// always kept at once.
package config
