package tpm

import (
	"errors"
	"fmt"
	"time"

	"github.com/google/go-tpm/tpm2"
	"github.com/google/go-tpm/tpm2/transport"
)

const (
	// The secret crosses the TPM's bus encrypted, under a key of this many bits.
	sessionBits = 128
	nonceSize   = 16
	// quietWithin is how long a boot may go on measuring without a break.
	quietWithin = 2 * time.Minute
)

// The reasons why Unseal fails on a TPM that works.
var (
	ErrOtherTPM = errors.New("the TPM was cleared or replaced")
	ErrChanged  = errors.New("the Secure Boot settings or the image's builder have changed")
	ErrMeasured = errors.New("what has booted is not what its builder signed")
)

// Sealed is of use only to the TPM that made it.
type Sealed struct {
	Public  []byte `json:"public"`
	Private []byte `json:"private"`
}

// parent is the TPM's storage key, which is made anew each time, and is always the same.
type parent struct {
	tpm2.NamedHandle
	salt tpm2.AuthOption
}

func loadParent(t transport.TPM) (parent, error) {
	made, err := tpm2.CreatePrimary{PrimaryHandle: tpm2.TPMRHOwner, InPublic: tpm2.New2B(tpm2.ECCSRKTemplate)}.Execute(t)
	if err != nil {
		return parent{}, fmt.Errorf("the TPM makes no storage key (%w); clear it in the firmware's setup", err)
	}
	public, err := made.OutPublic.Contents()
	if err != nil {
		flush(t, made.ObjectHandle)
		return parent{}, err
	}
	return parent{tpm2.NamedHandle{Handle: made.ObjectHandle, Name: made.Name}, tpm2.Salted(made.ObjectHandle, *public)}, nil
}

// flush is only tidy: the kernel drops what a closed connection leaves.
func flush(t transport.TPM, handle tpm2.TPMHandle) {
	_, _ = tpm2.FlushContext{FlushHandle: handle}.Execute(t)
}

// Seal ties a secret to the builder of a, and to the state of Secure Boot in this boot.
func Seal(t transport.TPM, a Approval, secret []byte) (Sealed, error) {
	policy, err := sealingPolicy(t, a)
	if err != nil {
		return Sealed{}, err
	}
	p, err := loadParent(t)
	if err != nil {
		return Sealed{}, err
	}
	defer flush(t, p.Handle)
	session := tpm2.HMAC(tpm2.TPMAlgSHA256, nonceSize, tpm2.AESEncryption(sessionBits, tpm2.EncryptIn), p.salt)
	made, err := tpm2.Create{
		ParentHandle: tpm2.AuthHandle{Handle: p.Handle, Name: p.Name, Auth: session},
		InSensitive:  tpm2.TPM2BSensitiveCreate{Sensitive: &tpm2.TPMSSensitiveCreate{Data: tpm2.NewTPMUSensitiveCreate(&tpm2.TPM2BSensitiveData{Buffer: secret})}},
		InPublic: tpm2.New2B(tpm2.TPMTPublic{
			Type: tpm2.TPMAlgKeyedHash, NameAlg: tpm2.TPMAlgSHA256, AuthPolicy: tpm2.TPM2BDigest{Buffer: policy},
			// There is no password to guess, and power cuts would count as guesses.
			ObjectAttributes: tpm2.TPMAObject{FixedTPM: true, FixedParent: true, AdminWithPolicy: true, NoDA: true},
		}),
	}.Execute(t)
	if err != nil {
		return Sealed{}, err
	}
	return Sealed{Public: made.OutPublic.Bytes(), Private: made.OutPrivate.Buffer}, nil
}

func sealingPolicy(t transport.TPM, a Approval) ([]byte, error) {
	key, err := a.key()
	if err != nil {
		return nil, err
	}
	name, nameErr := tpm2.ObjectName(&key)
	policy, policyErr := tpm2.NewPolicyCalculator(tpm2.TPMAlgSHA256)
	now, readErr := tpm2.PCRRead{PCRSelectionIn: selection(secureBootPCR)}.Execute(t)
	if err := errors.Join(nameErr, policyErr, readErr); err != nil {
		return nil, err
	}
	if len(now.PCRValues.Digests) != 1 {
		return nil, errors.New("the TPM keeps no SHA-256 measurements; turn that bank on in the firmware's setup")
	}
	err = errors.Join(tpm2.PolicyAuthorize{KeySign: *name}.Update(policy), pcrIs(secureBootPCR, now.PCRValues.Digests[0].Buffer).Update(policy))
	return policy.Hash().Digest, err
}

// Unseal needs the approval of the image that has booted.
func Unseal(t transport.TPM, a Approval, s Sealed) ([]byte, error) {
	authorize, err := check(t, a)
	if err != nil {
		return nil, err
	}
	p, err := loadParent(t)
	if err != nil {
		return nil, err
	}
	defer flush(t, p.Handle)
	loaded, err := tpm2.Load{ParentHandle: p.NamedHandle, InPublic: tpm2.BytesAs2B[tpm2.TPMTPublic](s.Public), InPrivate: tpm2.TPM2BPrivate{Buffer: s.Private}}.Execute(t)
	if err != nil {
		return nil, explain(err, tpm2.TPMRCIntegrity, ErrOtherTPM)
	}
	defer flush(t, loaded.ObjectHandle)
	// A change of any PCR voids a session, and under Secure Boot the kernel measures each module that it loads.
	for start := time.Now(); ; {
		secret, err := p.unseal(t, tpm2.NamedHandle{Handle: loaded.ObjectHandle, Name: loaded.Name}, authorize)
		if !errors.Is(err, tpm2.TPMRCPCRChanged) || time.Since(start) > quietWithin {
			return secret, err
		}
	}
}

func (p parent) unseal(t transport.TPM, object tpm2.NamedHandle, authorize tpm2.PolicyAuthorize) ([]byte, error) {
	session, end, err := tpm2.PolicySession(t, tpm2.TPMAlgSHA256, nonceSize, tpm2.AESEncryption(sessionBits, tpm2.EncryptOut), p.salt)
	if err != nil {
		return nil, err
	}
	defer func() { _ = end() }() // As for flush.
	holds := func(pcr uint) error {
		_, err := tpm2.PolicyPCR{PolicySession: session.Handle(), Pcrs: selection(pcr)}.Execute(t)
		return err
	}
	if err := holds(imagePCR); err != nil {
		return nil, err
	}
	authorize.PolicySession = session.Handle()
	if _, err := authorize.Execute(t); err != nil {
		return nil, explain(err, tpm2.TPMRCValue, ErrMeasured)
	}
	if err := holds(secureBootPCR); err != nil {
		return nil, err
	}
	out, err := tpm2.Unseal{ItemHandle: tpm2.AuthHandle{Handle: object.Handle, Name: object.Name, Auth: session}}.Execute(t)
	if err != nil {
		return nil, explain(err, tpm2.TPMRCPolicyFail, ErrChanged)
	}
	return out.OutData.Buffer, nil
}

// check has the TPM verify the approval, and returns the command that presents it.
func check(t transport.TPM, a Approval) (tpm2.PolicyAuthorize, error) {
	key, keyErr := a.key()
	policy, signed, signedErr := a.signed()
	if err := errors.Join(keyErr, signedErr); err != nil {
		return tpm2.PolicyAuthorize{}, errApproval
	}
	loaded, err := tpm2.LoadExternal{InPublic: tpm2.New2B(key), Hierarchy: tpm2.TPMRHOwner}.Execute(t)
	if err != nil {
		return tpm2.PolicyAuthorize{}, err
	}
	defer flush(t, loaded.ObjectHandle)
	verified, err := tpm2.VerifySignature{
		KeyHandle: tpm2.NamedHandle{Handle: loaded.ObjectHandle, Name: loaded.Name}, Digest: tpm2.TPM2BDigest{Buffer: hash(policy)}, Signature: signed,
	}.Execute(t)
	if err != nil {
		return tpm2.PolicyAuthorize{}, err
	}
	return tpm2.PolicyAuthorize{ApprovedPolicy: tpm2.TPM2BDigest{Buffer: policy}, KeySign: loaded.Name, CheckTicket: verified.Validation}, nil
}

func explain(err, code, reason error) error {
	if errors.Is(err, code) {
		return reason
	}
	return err
}

// Spend has the TPM unseal nothing more until the next boot. Otherwise whoever has
// the machine could boot it with a config of their own, and have a pod ask the TPM.
func Spend(t transport.TPM) error { return extend(t, imagePCR, hash([]byte("keelson: spent"))) }

func extend(t transport.TPM, pcr tpm2.TPMHandle, digest []byte) error {
	_, err := tpm2.PCRExtend{
		PCRHandle: tpm2.AuthHandle{Handle: pcr, Auth: tpm2.PasswordAuth(nil)},
		Digests:   tpm2.TPMLDigestValues{Digests: []tpm2.TPMTHA{{HashAlg: tpm2.TPMAlgSHA256, Digest: digest}}},
	}.Execute(t)
	return err
}
