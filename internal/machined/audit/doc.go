// Package audit keeps the node's record of who changed what, on the STATE
// partition, where pods cannot crowd it out. It decides what a record may say
// about a request. The API's guard decides which calls get one.
package audit
