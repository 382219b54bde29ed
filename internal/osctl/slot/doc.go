// Package slot brings an image to the idle slot of one node. Upgrades and
// apply-config share it.
package slot
