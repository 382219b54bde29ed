// Package logs keeps a bounded log for machined and for each service.
//
// A log lies in /run until DATA is mounted, and again whenever DATA refuses a
// write. What gathers there moves to DATA as soon as it can, so the files on
// DATA followed by those in /run are always the whole log, in order.
package logs
