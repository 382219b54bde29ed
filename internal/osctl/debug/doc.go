// Package debug is the operator's end of osctl debug: it sends the image, and
// joins the local terminal or pipes to a container on a node.
//
// The container's output is passed on as it is, escape sequences included,
// since the operator chose the image and a shell needs them.
package debug
