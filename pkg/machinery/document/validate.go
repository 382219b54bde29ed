package document

// validate refuses content that no cluster file could have produced.
func (c *Config) validate() error {
	if c.Trust.Generation == 0 || c.Secrets.Generation == 0 || c.Settings.Generation == 0 || c.Trust.Epoch == 0 {
		return refuse(ErrInvalid, "generations and the epoch start at 1, but one of them is 0; make the documents again with osctl render")
	}
	if c.Trust.Node != "" {
		return refuse(ErrInvalid, "the trust document names node %q, but must be the same for all nodes; make it again with osctl render", c.Trust.Node)
	}
	return nil
}
