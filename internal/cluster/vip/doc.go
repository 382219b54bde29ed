// Package vip moves the virtual IP between the healthy control planes.
//
// The holder writes its claim to one key in etcd every second, and each write
// lets it keep the address for a few more. The others take a claim that has stood
// still for longer than that. Each node goes by its own monotonic clock, so none
// has to agree on the time, and a holder that is cut off lets go before the next
// begins. An etcd lease would be slower: a new leader gives each its whole time
// again, and the holder that has died may have been the leader.
package vip
