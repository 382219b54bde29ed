// Package containers lists the node's containers, serves their logs, and runs
// the containers of osctl debug.
//
// A debug session lasts as long as its call. It uses the node's containerd if
// that answers and has room, and otherwise starts one of its own. All that a
// session makes carries its ID: a lease and a container in containerd, and a
// folder each in /run and on DATA. So whatever a crash or a power cut leaves can
// be found, and a controller removes it.
package containers
