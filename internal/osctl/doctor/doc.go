// Package doctor finds what is wrong with a cluster.
//
// Run asks the nodes for facts, and diagnose, a pure function, turns them into
// findings. Its checks run with causes before effects. Each marks the parts of
// nodes that its finding accounts for, and later checks say nothing about those.
// What is left of the nodes' waits is followed up the controller graph, so that a
// fault for which there is no check is still named once, where it begins.
package doctor
