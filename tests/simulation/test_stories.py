"""Shrunk stories that once broke a promise. A seed's story changes as actions are added, and these do not."""

from itertools import takewhile

import pytest

from tests.simulation.playing import play
from tests.simulation.workload import MATCHING


def passes(*steps, roles, world=None, linger=45, early=False, **workload):
    story = {"seed": 0, "world": world or {}, "workload": {"roles": roles, **workload}, "linger": linger}
    assert play(story | {"steps": list(steps), "early": early}).violation is None


def test_a_scale_in_wins_no_second_batch_for_a_release_whose_first_was_down_anyway():
    role = {"replicas": 4, "stateless": True}
    passes({"do": "release"}, {"do": "resize"}, roles={"a": role}, world={"gpus": 1})


def test_a_pod_that_has_lost_its_revision_label_comes_back_behind_its_partition():
    relabel = {"do": "relabel_pod", "label": "controller-revision-hash", "fails_after": 1}
    passes({"do": "release"}, relabel, roles={"a": {"partition": 2}})


def test_an_update_goes_on_with_the_unready_instance_whose_worker_it_has_deleted():
    passes(
        {"do": "release", "to": {"worker_version": 1}, "then_wait": 0.1},
        {"do": "bad_release", "to": {"worker_image": "never-ready"}, "then_wait": 20},
        {"do": "spot_notice", "node": 2, "taints": True, "then_wait": 12},
        {"do": "drain", "node": 3, "seconds": 20, "then_wait": 13},
        {"do": "bad_release", "to": {"image": "crash-loop", "version": 4}, "then_wait": 3},
        {"do": "release", "to": {"image": "2", "worker_version": 2}},
        roles={"a": {"replicas": 3, "size": 2, "stateless": True}},
        world={"stop": 20, "webhook": True, "gpus": 1},
        opted_in=True,
        early=True,
    )


def test_an_undo_replaces_a_bad_instance_while_the_only_good_one_awaits_its_rebuild():
    passes(
        {"do": "spot_notice", "node": 2, "room": 4, "then_wait": 1},
        {"do": "release", "roles": "a", "to": {"size": 3}, "then_wait": 45},
        {"do": "spot_notice", "room": 4, "then_wait": 0},
        {"do": "bad_release", "roles": "a", "to": {"worker_image": "never-ready"}, "then_wait": 0.1},
        {"do": "limit_pods", "room": -2, "seconds": 70, "then_wait": 12},
        {"do": "delete_pod", "instance": 2, "pod": 1, "then_wait": 2},
        {"do": "delete_pod", "instance": 1, "pod": 2, "then_wait": 0.1},
        {"do": "limit_pods", "room": 0, "seconds": 150},
        {"do": "crash", "sidecar": True, "instance": "all", "pod": 2, "then_wait": 2},
        roles={
            "a": {"size": 2, "components": "parallel", "stateless": True, "update": "RecreatePod"},
            "b": {"replicas": 1, "unavailable": 0, "surge": 2},
        },
        policy={"scheduling": {"gang": {"minReplicas": {"a": 1, "b": 1}}}},
        world={"gpus": 1, "webhook": True},
        opted_in=True,
    )


def test_a_quota_is_not_blamed_for_pods_that_only_wait_for_their_gang():
    passes(
        {"do": "limit_pods", "room": -4},
        {"do": "delete_pod"},
        {"do": "delete_pod", "role": "b"},
        {"do": "bad_release", "then_wait": 0},
        {"do": "limit_pods", "room": 1},
        roles={"a": {"surge": 1}, "b": {}},
        policy={"scheduling": {"gang": {"minReplicas": {"a": 1}}}},
        world={"gpus": 1},
        linger=130,
    )


def test_a_stateless_role_that_is_scaled_in_with_a_release_still_gets_its_surge():
    role = {"stateless": True, "unavailable": 0, "surge": 1}
    passes({"do": "release", "to": {"image": "2", "replicas": 1}}, roles={"a": role})


def test_a_group_is_not_ready_while_a_refused_pod_group_holds_its_rollout():
    release = {"do": "release", "to": {"image": "2", "replicas": 4}}
    passes({"do": "refuse_gangs"}, release, roles={"a": {"surge": 1}}, gang=True)


def test_an_instance_that_is_never_rebuilt_is_still_replaced_when_a_dead_node_holds_a_pod():
    role = {"size": 2, "stateless": True, "rebuilds": False, "toleration": 20}
    passes({"do": "disconnect_node", "seconds": 150}, roles={"a": role}, linger=130)


def test_an_old_instance_that_fills_in_for_refused_new_pods_is_not_replaced_again_and_again():
    steps = {"do": "limit_pods", "room": -2}, {"do": "release", "to": {"size": 3}}, {"do": "crash"}
    passes(*steps, roles={"a": {"stateless": True}})


def test_an_instance_that_a_refusal_left_half_updated_is_finished_under_a_skew():
    passes(
        {"do": "refuse_pods", "verb": "change"},
        {"do": "release", "roles": "ab", "to": {"worker_version": 2}},
        roles={"a": {"size": 2}, "b": {}},
        policy={"rollingUpdate": {"maxSkew": "1%"}},
    )


def test_a_partition_is_shared_by_matched_roles_that_were_never_all_ready():
    passes(
        {"do": "autoscale"},
        {"do": "release", "to": {"size": 1}},
        {"do": "refuse_pods", "verb": "delete"},
        roles={
            "a": {"size": 2, "components": "ordered"},
            "b": {"partition": 2, "needs": "ac"},
            "c": {"replicas": 1},
        },
        policy=MATCHING,
        world={"start": 25},
        early=True,
        linger=130,
    )


def test_pods_are_not_counted_ready_once_the_last_node_is_deleted():
    passes({"do": "remove_node", "replaced_after": 40}, roles={"a": {}}, world={"nodes": 1})


def test_a_pod_lost_in_an_update_is_replaced_though_its_peers_gates_cannot_be_shut():
    passes(
        {"do": "release", "to": {"label": 1}, "then_wait": 0},
        {"do": "delete_pod", "instance": 1, "pod": 1, "force": True, "then_wait": 0},
        {"do": "refuse_pods", "verb": "status", "seconds": 150},
        roles={"a": {"size": 2, "rebuilds": False}},
    )


def test_a_refused_pod_group_does_not_bring_back_the_old_pod_that_the_rollout_then_takes_again():
    passes(
        {"do": "refuse_gangs"},
        {"do": "release", "to": {"size": 2}},
        roles={"a": {}},
        gang=True,
    )


def test_a_spare_stays_while_it_is_the_last_engine_of_a_revision_whose_router_runs():
    roles = {"a": {"replicas": 3}, "b": {"unavailable": 2, "needs": "a"}}
    passes({"do": "release"}, {"do": "drain"}, roles=roles, policy=MATCHING, opted_in=True)


def test_resizing_a_role_wins_a_sets_bad_release_no_second_batch():
    passes({"do": "bad_release"}, {"do": "resize_set", "to": 2}, {"do": "resize"}, roles={"a": {}}, groups=3)


def test_a_matched_role_that_has_never_served_takes_its_fix():
    broken = {"replicas": 1, "image": "never-ready"}
    passes(roles={"a": {}, "b": broken}, policy=MATCHING, early=True)


def test_a_matched_role_whose_only_instance_is_unready_starts_its_extra():
    steps = {"do": "fail_probe", "seconds": 500}, {"do": "release"}
    story = {"seed": 0, "workload": {"roles": {"a": {"replicas": 1}, "b": {}}, "policy": MATCHING}}
    trace = play(story | {"steps": list(steps)}).trace
    before_calm = takewhile(lambda what: what != "the world calms down", (what for _, what in trace))
    assert any(getattr(what, "name", "") == "g-a-1" for what in before_calm)


def test_a_refusal_that_ended_while_the_operator_was_down_is_not_reported_for_long():
    passes(
        {"do": "refuse_pods", "seconds": 40},
        {"do": "delete_pod", "then_wait": 20},
        {"do": "kill_operator", "seconds": 70},
        roles={"a": {}},
        world={"start": 25},
        linger=130,
    )


def test_a_batch_of_one_gated_instance_and_one_that_was_down_is_spent():
    release = {"do": "release", "to": {"image": "2", "worker_version": 2}, "then_wait": 2}
    role = {"replicas": 4, "size": 2, "unavailable": 2}
    passes(release, {"do": "resize", "to": 3}, roles={"a": role}, world={"gpus": 2, "start": 25})


def test_a_router_that_is_scaled_to_zero_keeps_its_engine_until_it_has_exited():
    passes(
        {"do": "release", "then_wait": 28},
        {"do": "resize", "role": "b", "to": 0},
        roles={"a": {}, "b": {"needs": "a"}},
        policy=MATCHING,
        world={"stop": 20},
    )


@pytest.mark.parametrize("stateless", [False, True])
def test_a_bad_router_is_fixed_though_its_engine_has_one_replica(stateless):
    roles = {"a": {"replicas": 1, "stateless": stateless}, "b": {"needs": "a"}}
    passes({"do": "bad_release", "roles": "b"}, roles=roles, policy=MATCHING)


@pytest.mark.parametrize("stateless", [False, True])
def test_a_third_edit_gets_through_an_engine_of_one_whose_two_revisions_are_in_use(stateless):
    passes(
        {"do": "release", "then_wait": 12},
        {"do": "release", "to": {"image": "3"}},
        roles={"a": {"replicas": 1, "stateless": stateless}, "b": {"replicas": 4, "needs": "a"}},
        policy=MATCHING,
    )


def test_a_spare_that_is_let_go_has_not_spent_a_releases_batch():
    steps = {"do": "release", "then_wait": 2}, {"do": "drain", "seconds": 3}
    passes(*steps, roles={"a": {"min_ready": 5}}, opted_in=True)


def test_a_matched_scale_in_keeps_the_last_engine_that_serves():
    steps = {"do": "fail_probe", "seconds": 40}, {"do": "resize"}
    passes(*steps, roles={"a": {}, "b": {"needs": "a"}}, policy=MATCHING)


def test_a_partition_holds_instances_from_when_the_role_was_stateless():
    change = {"do": "configure", "to": {"stateless": False, "partition": 1}}
    story = {"seed": 0, "workload": {"roles": {"a": {"stateless": True}}}, "steps": [change], "linger": 130}
    outcome = play(story)
    assert outcome.violation is None
    assert sum(getattr(what, "verb", "") == "delete" for _, what in outcome.trace) == 2


def test_a_router_that_scales_out_before_any_engine_is_available_starts_on_the_one_that_is_ready():
    passes(
        {"do": "autoscale"},
        {"do": "release", "then_wait": 0},
        {"do": "resize", "role": "b", "to": 4},
        roles={"a": {"replicas": 1, "min_ready": 5}, "b": {"min_ready": 5, "needs": "a"}},
        policy=MATCHING,
        early=True,
    )


def test_an_undo_keeps_the_only_revision_that_has_every_role():
    passes(
        {"do": "bad_release", "roles": "a", "to": {"worker_image": "never-ready"}},
        {"do": "remove_node"},
        policy=MATCHING,
        roles={"a": {}, "b": {"unavailable": 2, "needs": "ac"}, "c": {"size": 2, "stateless": True}},
        world={"start": 25},
        linger=130,
    )


def test_a_set_updates_no_ready_group_while_another_is_down():
    passes(
        {"do": "release", "roles": "ab", "to": {"size": 3}, "then_wait": 0.1},
        {"do": "kill_operator", "after_writes": 2, "seconds": 8, "then_wait": 2},
        {"do": "release", "roles": "a", "to": {"worker_version": 1}, "then_wait": 45},
        {"do": "configure", "roles": "ab", "to": {"rebuilds": True}},
        groups=3,
        roles={"a": {"replicas": 1, "min_ready": 5, "rebuilds": False}},
        world={"start": 7},
        early=True,
    )


def test_a_router_first_starts_once_its_engines_share_a_revision():
    passes(
        {"do": "drain", "node": 2, "seconds": 3, "then_wait": 0},
        {"do": "release", "roles": "a", "to": {"image": "2"}, "then_wait": 20},
        {"do": "disconnect_node", "node": 1, "seconds": 8, "then_wait": 0},
        {"do": "reboot_node", "node": 3, "seconds": 70, "forget_counts": True, "then_wait": 20},
        {"do": "disconnect_node", "node": 1, "seconds": 500, "then_wait": 2},
        {"do": "drain", "node": 3, "seconds": 150, "then_wait": 8},
        opted_in=True,
        policy=MATCHING,
        roles={
            "a": {"size": 2, "rebuilds": False, "unavailable": 2, "surge": 0},
            "b": {"stateless": True, "min_ready": 5, "unavailable": 2, "surge": 0, "size": 1, "needs": "ac"},
            "c": {"replicas": 1, "size": 2, "stateless": True, "sidecar": True},
        },
        world={"gpus": 1},
        linger=130,
    )


def test_a_matched_instance_is_kept_before_its_min_ready_seconds_are_over():
    passes(
        {"do": "bad_release", "roles": "b"},
        policy=MATCHING,
        roles={"a": {}, "b": {"replicas": 1, "min_ready": 5}},
    )


def test_an_instance_that_a_scale_in_is_stopping_is_no_part_of_a_batch():
    passes(
        {"do": "release", "roles": "a"},
        {"do": "autoscale"},
        {"do": "release", "roles": "a", "to": {"image": "1"}},
        roles={"a": {"size": 2, "stateless": True, "adapter": True}},
        world={"stop": 6},
    )


def test_a_role_that_comes_back_stateful_rolls_from_its_stateless_revision():
    passes(
        {"do": "add_or_remove_role"},
        {"do": "add_or_remove_role"},
        policy=MATCHING,
        roles={"a": {}, "b": {"stateless": True}, "c": {"partition": 1}},
    )


def test_an_instance_that_is_gated_for_an_update_is_not_deleted_for_a_surge():
    passes(
        {"do": "release", "roles": "a"},
        roles={"a": {"replicas": 3, "stateless": True, "grace": 5, "surge": 1}},
    )


def test_a_failed_pod_whose_deletion_is_refused_stalls_the_group():
    passes({"do": "refuse_pods", "verb": "delete"}, {"do": "end_pod"}, roles={"a": {}})


def test_autoscaling_a_sets_first_batch_to_zero_wins_a_release_no_second():
    steps = {"do": "bad_release"}, {"do": "autoscale", "adapter": 2, "to": 0}
    passes(*steps, roles={"a": {"adapter": True}}, groups=3)


def test_a_set_whose_release_has_failed_can_still_take_its_role_to_zero():
    passes(
        {"do": "release", "then_wait": 45},
        {"do": "kill_operator", "seconds": 15},
        {"do": "resize", "to": 0},
        roles={"a": {"size": 2}},
        groups=3,
        deadline=60,
        world={"gpus": 3},
    )


def test_an_update_starts_no_lost_shard_before_its_head_is_ready():
    passes(
        {"do": "kill_operator", "after_writes": 1},
        {"do": "delete_pod", "force": True},
        {"do": "bad_release", "roles": "a"},
        {"do": "drain"},
        roles={"a": {"size": 2, "components": "ordered", "rebuilds": False}, "b": {"needs": "a"}},
        world={"nodes": 2, "gpus": 2},
    )


def test_instances_that_wait_out_min_ready_seconds_need_no_matched_extra():
    passes(
        {"do": "drain", "then_wait": 1},
        {"do": "toggle_matching"},
        opted_in=True,
        policy=MATCHING,
        roles={"a": {"min_ready": 5}},
    )


def test_a_crash_as_a_matched_rollout_ends_brings_no_old_revision_back():
    passes(
        {"do": "release", "roles": "ab", "then_wait": 20},
        {"do": "crash", "instance": 3},
        policy=MATCHING,
        roles={"a": {"size": 2}, "b": {"replicas": 1, "min_ready": 5, "needs": "ac"}},
    )


def test_a_role_that_has_left_its_rule_does_not_start_the_matched_revision_again():
    passes(
        {"do": "drain", "node": 2},
        {"do": "limit_pods", "seconds": 15, "then_wait": 45},
        {"do": "toggle_matching", "then_wait": 1},
        {"do": "toggle_matching", "then_wait": 0},
        {"do": "drain", "seconds": 3, "then_wait": 0},
        {"do": "toggle_matching", "then_wait": 12},
        {"do": "release", "roles": "ab", "to": {}, "then_wait": 8},
        {"do": "release", "roles": "a"},
        opted_in=True,
        policy=MATCHING,
        roles={"a": {"replicas": 3}, "b": {"replicas": 1, "min_ready": 5, "surge": 1, "needs": "ac"}},
    )


def test_a_matched_engine_does_not_give_way_while_its_router_runs():
    passes(
        {"do": "bad_release", "roles": "b"},
        {"do": "limit_pods"},
        {"do": "delete_pod", "role": "b"},
        policy=MATCHING,
        roles={"a": {"replicas": 1}, "b": {"needs": "ac"}},
    )


def test_a_kept_extra_does_not_hold_the_only_place_of_the_next_surge():
    passes(
        {"do": "add_or_remove_role", "then_wait": 3},
        {"do": "bad_release", "roles": "a"},
        policy=MATCHING,
        roles={"a": {"replicas": 1}, "c": {"replicas": 1, "unavailable": 0, "surge": 2}},
        world={"start": 0.3},
    )


def test_a_quota_that_refuses_two_revisions_of_a_gang_stalls_the_group():
    passes(
        {"do": "bad_release", "roles": "ab"},
        {"do": "limit_pods", "room": -4},
        {"do": "delete_pod", "role": "b", "instance": 3},
        {"do": "drain", "node": 2},
        policy={"scheduling": {"gang": {"minReplicas": {"a": 1, "b": 1}}}},
        roles={"a": {"replicas": 1}, "b": {"stateless": True}},
    )


def test_a_pod_group_that_needs_no_more_writing_is_no_hidden_refusal():
    passes(
        {"do": "refuse_gangs", "answer": "storage"},
        {"do": "resize", "to": 3},
        {"do": "delete_pod"},
        gang=True,
        roles={"a": {"size": 3}},
        world={"stop": 6},
    )


def test_a_role_that_is_added_again_waits_for_its_pod_group():
    passes(
        {"do": "add_or_remove_role"},
        {"do": "refuse_gangs"},
        {"do": "add_or_remove_role"},
        gang=True,
        roles={"a": {}, "b": {}},
    )


def test_a_scale_out_just_after_a_repair_makes_no_extra():
    passes(
        {"do": "resize_set", "to": 2, "then_wait": 0.5},
        {"do": "bad_release", "roles": "ab"},
        {"do": "resize", "to": 5},
        {"do": "delete_pod", "instance": "all"},
        groups=3,
        roles={"a": {"stateless": True}},
        early=True,
    )


def test_the_remains_of_an_instance_that_cannot_be_deleted_are_no_second_batch():
    passes(
        {"do": "refuse_pods", "verb": "delete"},
        {"do": "delete_pod", "pod": 1, "then_wait": 0},
        {"do": "release", "roles": "a", "to": {"worker_version": 1}, "then_wait": 2},
        {"do": "drain"},
        roles={"a": {"size": 2, "stateless": True}},
    )


def test_a_sets_next_bad_template_is_tried_on_the_extra_group():
    passes(
        {"do": "bad_release", "roles": "a"},
        {"do": "resize_set"},
        {"do": "bad_release", "roles": "ab"},
        groups=3,
        roles={"a": {}, "b": {}},
    )


def test_a_matched_role_of_one_becomes_stateful():
    passes(
        {"do": "configure", "roles": "ab", "to": {"stateless": False}},
        policy=MATCHING,
        roles={"a": {"replicas": 1, "stateless": True}},
    )


def test_a_role_that_is_scaled_in_as_it_becomes_stateful_loses_its_surplus():
    passes(
        {"do": "configure", "to": {"stateless": False}, "then_wait": 0.5},
        {"do": "release", "to": {"version": 2, "replicas": 1}},
        roles={"a": {"replicas": 3, "stateless": True, "unavailable": 0, "surge": 1}},
    )


def test_an_old_matched_revision_gets_every_role_back_when_the_new_one_loses_a_role():
    passes(
        {"do": "release", "roles": "ab"},
        {"do": "remove_node", "node": 1, "then_wait": 8},
        {"do": "refuse", "target": "surges/status"},
        {"do": "autoscale", "then_wait": 12},
        {"do": "remove_node", "node": 3},
        policy=MATCHING,
        roles={"a": {"size": 2}, "c": {"unavailable": 0, "surge": 1}},
        world={"nodes": 2, "gpus": 1, "start": 7},
    )


def test_a_router_whose_rule_is_removed_before_it_starts_gets_no_matched_revision():
    passes(
        {"do": "release", "roles": "b", "then_wait": 0.5},
        {"do": "coordinate", "then_wait": 3},
        {"do": "resize"},
        policy=MATCHING,
        roles={"a": {"size": 2}, "b": {"needs": "ac"}, "c": {}},
        world={"lag": 0.7},
        early=True,
    )


def test_a_pause_that_opens_the_gates_again_leaves_a_sets_batch_unspent():
    passes(
        {"do": "release", "roles": "a"},
        {"do": "hold", "roles": "a"},
        {"do": "resize_set"},
        groups=3,
        roles={"a": {"grace": 5}},
    )


def test_a_restart_lets_an_update_in_place_open_its_gates_first():
    passes({"do": "release", "to": {"worker_image": "2"}}, {"do": "restart"}, roles={"a": {"size": 2}})


def test_a_pause_brings_no_instance_back_on_a_bad_release_whose_batch_is_full():
    passes(
        {"do": "bad_release", "roles": "a"},
        {"do": "delete_pod", "then_wait": 0.1},
        {"do": "delete_pod", "then_wait": 1},
        {"do": "hold"},
        roles={"a": {}},
    )


def test_a_sets_extra_group_that_a_lost_node_holds_up_outlasts_its_deadline():
    passes(
        {"do": "release", "roles": "a"},
        {"do": "reboot_node", "node": 1, "seconds": 70},
        {"do": "resize_set"},
        deadline=60,
        groups=3,
        roles={"a": {}},
        linger=130,
    )


def test_a_restart_follows_a_rollout_that_changed_only_labels():
    passes({"do": "pause"}, {"do": "release", "to": {"label": 1}}, {"do": "restart"}, roles={"a": {}})


def test_an_old_instance_that_fills_a_gangs_minimum_is_not_taken_while_new_pods_are_refused():
    passes(
        {"do": "bad_release", "roles": "a", "then_wait": 0.1},
        {"do": "limit_pods", "room": -2},
        {"do": "crash"},
        policy={"scheduling": {"gang": {"minReplicas": {"a": 1, "b": 1}}}},
        roles={"a": {"size": 2, "stateless": True, "update": "RecreatePod"}},
    )


def test_a_role_whose_pods_have_no_gate_is_not_called_down_while_they_wait_for_an_update():
    passes({"do": "configure", "to": {"grace": 5}}, {"do": "release"}, roles={"a": {"unavailable": 2}})


def test_a_set_that_may_lose_no_group_still_updates_those_that_have_no_instances():
    strategy = {"maxSurge": 1, "maxUnavailable": 0}
    passes(
        {"do": "release", "to": {"version": 2, "replicas": 1}},
        groups=2,
        strategy=strategy,
        roles={"a": {"replicas": 0}},
    )


def test_a_group_that_is_made_again_counts_the_orphan_that_it_takes():
    passes(
        {"do": "disown_pod", "instance": 3, "then_wait": 0},
        {"do": "meddle_with_member", "index": 1, "how": "delete"},
        groups=2,
        roles={"a": {}},
    )


def test_a_router_is_not_started_on_an_old_revision_whose_engine_never_served():
    passes(
        {"do": "release", "roles": "ab"},
        policy=MATCHING,
        roles={
            "a": {"replicas": 4, "size": 2},
            "b": {"needs": "ac"},
            "c": {"replicas": 1, "size": 2, "min_ready": 5},
        },
        world={"gpus": 2},
    )


def test_a_set_that_has_given_up_on_a_slow_template_takes_the_next():
    passes(
        {"do": "release", "roles": "a", "then_wait": 0.1},
        {"do": "resize_set"},
        deadline=60,
        groups=3,
        roles={"a": {"update": "RecreatePod"}},
        world={"start": 25, "stop": 20},
    )


def test_a_role_of_one_keeps_its_instance_while_a_peer_is_still_matched():
    passes(
        {"do": "release", "roles": "a", "then_wait": 0.1},
        {"do": "toggle_matching", "then_wait": 8},
        {"do": "release", "roles": "ab"},
        policy=MATCHING,
        roles={"a": {"replicas": 4, "size": 2}, "b": {"needs": "ac"}, "c": {"replicas": 1}},
        world={"start": 0.3},
        early=True,
    )


def test_a_set_may_update_a_group_in_the_instant_that_it_turns_whole():
    passes(
        {"do": "release", "roles": "a", "then_wait": 3},
        {"do": "refuse_pods", "verb": "delete", "seconds": 2, "then_wait": 0},
        {"do": "crash", "instance": "all", "then_wait": 0.1},
        {"do": "autoscale", "then_wait": 0},
        {"do": "reboot_node", "node": 1, "seconds": 70},
        groups=3,
        roles={"a": {"size": 2, "ordered": True, "surge": 1, "adapter": True}},
        world={"stop": 20},
    )


def test_a_routers_first_start_brings_back_no_revision_that_its_engines_have_left():
    passes(
        {"do": "release", "roles": "a"},
        {"do": "crash"},
        policy=MATCHING,
        roles={
            "a": {"replicas": 4, "size": 3, "components": "ordered", "stateless": True},
            "b": {"needs": "ac"},
        },
        world={"gpus": 2, "lag": 0.7},
    )


def test_a_broken_matched_instance_beside_a_serving_extra_does_not_hang_the_next_release():
    passes(
        {"do": "add_or_remove_role"},
        {"do": "bad_release", "roles": "a"},
        {"do": "add_or_remove_role"},
        policy=MATCHING,
        roles={"a": {"replicas": 1}, "b": {}, "c": {"surge": 2}},
    )


def test_a_held_rollout_starts_no_extra_for_a_matched_revision_that_is_only_leaving():
    """The extra made the refused write to the PodGroup needless, so it was created and deleted by turns."""
    router = {"components": "ordered", "rebuilds": False, "unavailable": 0, "surge": 1, "needs": "ac"}
    passes(
        {"do": "resize", "role": "a", "to": 5, "then_wait": 23},
        {"do": "refuse_gangs", "answer": "proxy", "seconds": 150, "then_wait": 1},
        {"do": "release", "roles": "b", "to": {"image": "3", "replicas": 4}, "then_wait": 8},
        {"do": "release", "roles": "ab", "to": {"version": 3}, "then_wait": 12},
        gang=True,
        policy={"rollingUpdate": {"matchRevisions": True}},
        roles={
            "a": {"replicas": 3, "stateless": True, "grace": 5},
            "b": router | {"size": 1, "toleration": 20},
            "c": {"size": 3, "components": "ordered", "grace": 5, "rebuilds": False},
        },
        world={"nodes": 2},
    )


def test_a_pause_that_rebuilds_what_was_taken_leaves_a_sets_batch_unspent():
    passes(
        {"do": "release", "roles": "a", "to": {"size": 1}},
        {"do": "hold", "roles": "a"},
        {"do": "resize_set"},
        groups=3,
        roles={"a": {"size": 3}},
        world={"stop": 6},
    )


def test_a_third_edit_gets_its_further_extra_after_the_matching_rule_has_gone():
    passes(
        {"do": "disconnect_node"},
        {"do": "toggle_matching"},
        {"do": "release", "roles": "a"},
        policy={"rollingUpdate": {"matchRevisions": True}},
        roles={"a": {}, "b": {"replicas": 1, "size": 2}},
    )
