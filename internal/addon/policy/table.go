package policy

import (
	"errors"
	"fmt"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

const (
	// Neither is the library's default, so that a copy which a user runs gets in nobody's way.
	tableName = "keelson-policy"
	queueID   = 9345
)

var errNoQueue = errors.New("the kernel lacks nft_queue")

// probeQueue adds a rule that queues, and deletes it in the same transaction. The
// library would only log that the kernel refuses its rules, and carry on.
func probeQueue() error {
	var nft nftables.Conn
	table := nft.AddTable(&nftables.Table{Name: tableName + "-probe", Family: nftables.TableFamilyINet})
	chain := nft.AddChain(&nftables.Chain{Name: "probe", Table: table})
	nft.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{&expr.Queue{Num: queueID}}})
	nft.DelTable(table)
	switch err := nft.Flush(); {
	case errors.Is(err, unix.ENOENT):
		return errNoQueue
	case err != nil:
		return fmt.Errorf("trying an nftables rule: %w", err)
	}
	return nil
}

func removeTable() error {
	var nft nftables.Conn
	// Adding it first makes the deletion succeed whether or not it was there.
	nft.DelTable(nft.AddTable(&nftables.Table{Name: tableName, Family: nftables.TableFamilyINet}))
	if err := nft.Flush(); err != nil {
		return fmt.Errorf("removing the nftables table %s: %w", tableName, err)
	}
	return nil
}
