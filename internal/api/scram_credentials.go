package api

import (
	"cmp"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/controller"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

var errRepeatedUser = protocol.Errorf(kerr.DuplicateResource, "the request names this user more than once; use a request for each")

func (a *Admin) describeCredentials(c *Call, req *kmsg.DescribeUserSCRAMCredentialsRequest) *kmsg.DescribeUserSCRAMCredentialsResponse {
	if err := c.Require(auth.Describe, auth.Cluster); err != nil {
		return &kmsg.DescribeUserSCRAMCredentialsResponse{ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)}
	}
	image := a.Image()
	mentions := map[string]int{}
	for _, user := range req.Users {
		mentions[user.Name]++
	}
	if len(req.Users) == 0 {
		for credential := range image.Credentials() {
			mentions[credential.User] = 1
		}
	}
	resp := kmsg.NewPtrDescribeUserSCRAMCredentialsResponse()
	for _, user := range slices.Sorted(maps.Keys(mentions)) {
		var infos []kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo
		for _, mechanism := range [...]auth.SCRAM{auth.SHA256, auth.SHA512} {
			if credential := image.Credential(auth.Account{User: user, Mechanism: mechanism}); credential != nil {
				infos = append(infos, kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{Mechanism: int8(mechanism), Iterations: credential.Iterations})
			}
		}
		var err error
		if mentions[user] > 1 {
			infos, err = nil, errRepeatedUser
		} else if len(infos) == 0 {
			err = protocol.Errorf(kerr.ResourceNotFound, "the user has no SCRAM credential")
		}
		resp.Results = append(resp.Results, kmsg.DescribeUserSCRAMCredentialsResponseResult{
			User: user, ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err), CredentialInfos: infos,
		})
	}
	return resp
}

func (a *Admin) alterCredentials(c *Call, req *kmsg.AlterUserSCRAMCredentialsRequest) (*kmsg.AlterUserSCRAMCredentialsResponse, error) {
	if err := c.Require(auth.Alter, auth.Cluster); err != nil {
		return nil, err
	}
	var changes []controller.CredentialChange
	var faults []error
	mentions := map[string]int{}
	add := func(account auth.Account, credential *auth.Credential, fault error) {
		changes, faults = append(changes, controller.CredentialChange{Account: account, Credential: credential}), append(faults, fault)
		mentions[account.User]++
	}
	for _, d := range req.Deletions {
		account := auth.Account{User: d.Name, Mechanism: auth.SCRAM(d.Mechanism)}
		add(account, nil, account.Check())
	}
	for _, u := range req.Upsertions {
		account := auth.Account{User: u.Name, Mechanism: auth.SCRAM(u.Mechanism)}
		// The image must not keep the request's bytes, which hold the salted password.
		credential, fault := auth.NewCredential(account, u.Iterations, slices.Clone(u.Salt), u.SaltedPassword)
		add(account, credential, fault)
	}
	outcomes, err := decideScreened(changes, func(i int) error {
		if mentions[changes[i].Account.User] > 1 {
			return cmp.Or(faults[i], errRepeatedUser)
		}
		return faults[i]
	}, func(passed []controller.CredentialChange) ([]error, error) {
		return a.Controller.AlterCredentials(c.Context(), passed)
	})
	byUser := map[string]error{}
	for i, outcome := range outcomes {
		byUser[changes[i].Account.User] = outcome
	}
	return alterCredentialsResponse(byUser), err
}

func refuseAlterCredentials(req *kmsg.AlterUserSCRAMCredentialsRequest, err error) *kmsg.AlterUserSCRAMCredentialsResponse {
	byUser := map[string]error{}
	for _, d := range req.Deletions {
		byUser[d.Name] = err
	}
	for _, u := range req.Upsertions {
		byUser[u.Name] = err
	}
	return alterCredentialsResponse(byUser)
}

func alterCredentialsResponse(byUser map[string]error) *kmsg.AlterUserSCRAMCredentialsResponse {
	resp := kmsg.NewPtrAlterUserSCRAMCredentialsResponse()
	for _, user := range slices.Sorted(maps.Keys(byUser)) {
		resp.Results = append(resp.Results, kmsg.AlterUserSCRAMCredentialsResponseResult{
			User: user, ErrorCode: protocol.Code(byUser[user]), ErrorMessage: protocol.Message(byUser[user]),
		})
	}
	return resp
}
