package config

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/crypto/ssh"
)

// ParsePublicKey reads an Ed25519 key in OpenSSH's one-line form. Its errors
// never quote the text, which may be a private key pasted by mistake.
func ParsePublicKey(text string) (ed25519.PublicKey, error) {
	text = strings.TrimSpace(text)
	if strings.Contains(text, "PRIVATE KEY") {
		return nil, errors.New(`this is a private key; give its public half, which starts with "ssh-ed25519"`)
	}
	key, _, options, _, err := ssh.ParseAuthorizedKey([]byte(text))
	if err != nil || len(options) > 0 || strings.ContainsAny(text, "\r\n") {
		return nil, errors.New(`this is not a public key; expected one whole line like "ssh-ed25519 AAAA..."`)
	}
	if wrapped, ok := key.(ssh.CryptoPublicKey); ok && key.Type() == ssh.KeyAlgoED25519 {
		if public, ok := wrapped.CryptoPublicKey().(ed25519.PublicKey); ok {
			return public, nil
		}
	}
	return nil, fmt.Errorf("%s keys are not supported; make one with: ssh-keygen -t ed25519", key.Type())
}
