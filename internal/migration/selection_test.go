package migration

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
)

func TestInternalTopicsBelongToTheLongestGroupID(t *testing.T) {
	internal := (&survey{groups: kadm.ListedGroups{"shop": {Group: "shop"}, "shop-eu": {Group: "shop-eu"}}}).internalTo([]string{"shop"})
	for topic, want := range map[string]bool{
		"shop-counts-changelog": true, "shop-KSTREAM-AGGREGATE-STATE-STORE-0000000001-repartition": true,
		"shop-KTABLE-FK-JOIN-SUBSCRIPTION-RESPONSE-0000000014-topic": true, "shop-join-subscription-registration-topic": true,
		"shop-eu-counts-changelog": false, "shopping-counts-changelog": false, "shop-orders": false,
	} {
		if internal(topic) != want {
			t.Errorf("%s: want %v", topic, want)
		}
	}
}
