package access

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	accessv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/access/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// The files of WriteCertificates.
const (
	CertificateFile = "client.crt"
	KeyFile         = "client.key"
	NodesFile       = "nodes.crt"
)

// WriteCertificates writes what an ordinary TLS client needs to call the nodes as this
// person, and returns the nodes that it can then verify. An error may come with some.
func WriteCertificates(ctx context.Context, p *project.Project, router *reach.Router, nodes []string, dir string) (verified []string, err error) {
	// The router has found both.
	key, _ := p.Key()
	trust, _ := p.Trust()
	own, errOwn := identity.PersonCertificate(key.Private, trust.ID)
	private, errPrivate := privatePEM(key.Private)
	if err := errors.Join(errOwn, errPrivate); err != nil {
		return nil, err
	}
	if held, err := os.ReadFile(filepath.Join(dir, KeyFile)); err == nil && !bytes.Equal(held, private) {
		return nil, fmt.Errorf("%s holds another key, which is never overwritten; name another folder", filepath.Join(dir, KeyFile))
	}
	theirs := make([][]byte, len(nodes))
	missing := reach.Each(nodes, func(i int, node string) error {
		return router.Call(ctx, node, func(c *client.Client) error {
			reply, err := accessv1.NewAccessServiceClient(c.Conn()).ServerCertificate(ctx, &accessv1.ServerCertificateRequest{})
			if err == nil {
				theirs[i], err = onlyFor(node, reply.GetCertificate())
			}
			return err
		})
	})
	for i, node := range nodes {
		if theirs[i] != nil {
			verified = append(verified, node)
		}
	}
	if verified == nil {
		return nil, missing
	}
	err = os.MkdirAll(dir, 0o700)
	for name, content := range map[string][]byte{CertificateFile: certificatePEM(own.Certificate[0]), KeyFile: private, NodesFile: slices.Concat(theirs...)} {
		if err == nil {
			err = atomicfile.Write(filepath.Join(dir, name), content, 0o600)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot write the certificates: %w; name a folder that you may write to", err)
	}
	return verified, missing
}

// onlyFor keeps a node from slipping in a certificate with which it could pose as another.
func onlyFor(node, text string) ([]byte, error) {
	if block, _ := pem.Decode([]byte(text)); block != nil {
		cert, err := x509.ParseCertificate(block.Bytes)
		if err == nil && cert.BasicConstraintsValid && !cert.IsCA && len(cert.IPAddresses) == 0 && slices.Equal(cert.DNSNames, []string{identity.ServerName(node)}) {
			return certificatePEM(block.Bytes), nil
		}
	}
	return nil, errors.New("it gave a certificate that is not for its own name alone, which was left out")
}

func certificatePEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}
