package disk

import (
	"fmt"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

func TestOnlyANodeThatNeverHadAConfigIsReformatted(t *testing.T) {
	var plain identity.ClaimCode
	mine, other := identity.LockCode("mine"), identity.LockCode("other")
	for _, tc := range []struct {
		situation
		want string
	}{
		{situation{plain, plain, true, false}, "false <nil>"},
		{situation{mine, mine, false, false}, "false <nil>"},
		{situation{mine, plain, true, true}, "true <nil>"},
		{situation{mine, other, true, true}, "true <nil>"},
		{situation{plain, other, true, false}, "true <nil>"},
		{situation{mine, plain, true, false}, "false encryption is tpm, and the machine has no TPM"},
		{situation{mine, plain, false, true}, "false encryption can change only"},
		{situation{plain, mine, false, true}, "false encryption can change only"},
	} {
		if got := fmt.Sprintln(tc.decide()); !strings.HasPrefix(got, tc.want) {
			t.Errorf("%+v gives %s; want %s", tc.situation, got, tc.want)
		}
	}
}
