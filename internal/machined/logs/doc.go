// Package logs keeps a bounded log for machined, for each service and for the kernel.
//
// A log lies in /run until DATA is mounted, and again whenever DATA refuses a
// write. What gathers there moves to DATA as soon as it can, so the files on
// DATA followed by those in /run are always the whole log of this boot, in order.
//
// Before a boot first writes to DATA, it moves what the last one left into a
// numbered folder. A boot that failed gets such a folder too, from its successor.
package logs
