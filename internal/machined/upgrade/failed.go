package upgrade

// FailedBoot returns the serial of the entry whose boot FailedLogs tells of, or
// zero. It reports false until the boot entries have been read.
func (n *Node) FailedBoot() (serial uint64, known bool) {
	if n.unsupported != nil || exists(n.files.trial) {
		return 0, true
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.failure.Serial, n.settled
}
