package api

import (
	"crypto/ed25519"
	"crypto/sha256"
	"strings"
	"testing"

	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	recoveryv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/recovery/v1"
	tunnelv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/tunnel/v1"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

func TestEveryCallHasItsAudience(t *testing.T) {
	served := 0
	for service, info := range servedCalls() {
		for _, method := range info.Methods {
			served++
			if name := "/" + service + "/" + method.Name; access[name] == 0 {
				t.Errorf("%s is not in the access table", name)
			}
		}
	}
	if served != len(access) {
		t.Errorf("%d calls are served, and the table has %d", served, len(access))
	}
}

func TestPeople(t *testing.T) {
	key := func(name string) ed25519.PublicKey {
		seed := sha256.Sum256([]byte(name))
		return ed25519.NewKeyFromSeed(seed[:]).Public().(ed25519.PublicKey)
	}
	trust := document.Trust{Header: document.Header{TrustID: "ours"}, People: map[string]config.Person{
		"admin": {Role: config.AccessAdmin, Key: identity.FormatPublicKey(key("admin"))},
		"ci":    {Role: config.AccessSigner, Key: identity.FormatPublicKey(key("ci"))},
	}}
	const read, reset = machinev1.MachineService_Status_FullMethodName, machinev1.MachineService_Reset_FullMethodName
	for _, c := range []struct {
		kind                         identity.Kind
		who, trustID, method, denial string
	}{
		{identity.KindPerson, "admin", "ours", reset, ""},
		{identity.KindPerson, "ci", "ours", read, ""},
		{identity.KindPerson, "ci", "ours", reset, "ci has the role signer"},
		{identity.KindPerson, "ci", "ours", recoveryv1.RecoveryService_Seed_FullMethodName, "ci has the role signer"},
		{identity.KindPerson, "ci", "ours", recoveryv1.RecoveryService_Download_FullMethodName, "ci has the role signer"},
		{identity.KindPerson, "stranger", "ours", read, "not in the node's trust.people"},
		{identity.KindPerson, "admin", "theirs", read, "another cluster"},
		{identity.KindPerson, "admin", "ours", tunnelv1.TunnelService_Connect_FullMethodName, "does not allow"},
		{identity.KindPerson, "admin", "ours", "/unlisted", "does not allow"},
		{identity.KindClaimant, "admin", "", read, "no longer obeys a claim code"},
	} {
		err := checkPerson(trust, identity.Subject{Kind: c.kind, TrustID: c.trustID, Key: key(c.who)}, access[c.method])
		if (err == nil) != (c.denial == "") || (err != nil && !strings.Contains(err.Error(), c.denial)) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
