use ironlease_drivers::NoPermit;
use ironlease_sim::{CommandKind, MachineFault};
use ironlease_types::hardware::Action;

use crate::rig::{FROM_CD, Grants, LEGACY, OFF, ON, Rig, deploy, insert};

#[tokio::test(start_paused = true)]
async fn no_command_arrives_without_a_live_permit() {
    let (refused, lapsed, lapses_on_the_way) = (|_| Err(NoPermit), |_| Ok(0), |_| Ok(1));
    for grants in
        [None, Some(Grants::new(refused)), Some(Grants::new(lapsed)), Some(Grants::new(lapses_on_the_way))]
    {
        let mut rig = Rig::new(&[]);
        rig.terms.permits = grants.map(|grants| grants as _);
        for action in [ON, insert("good.iso"), FROM_CD, LEGACY] {
            assert_eq!(rig.perform(&action).await, Err(NoPermit.into()), "{action:?}");
        }
        assert_eq!(rig.run(&[Action::ReadPower, OFF]).await, Ok(()));
        assert_eq!(rig.commands(), []);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lapsed_permit_is_replaced() {
    let mut rig = Rig::new(&[]);
    let grants = Grants::new(|number| Ok(if number == 0 { 1 } else { usize::MAX }));
    rig.terms.permits = Some(grants.clone());
    rig.perform(&ON).await.unwrap();
    assert_eq!((rig.commands(), grants.granted()), (vec![CommandKind::PowerOn], 2));
}

#[tokio::test(start_paused = true)]
async fn every_repeat_of_a_command_has_its_own_permit() {
    let mut rig = Rig::new(&[MachineFault::RequiresStrongEtag, MachineFault::NeedsTransferProtocol]);
    let grants = Grants::new(|_| Ok(usize::MAX));
    rig.terms.permits = Some(grants.clone());
    rig.run(&deploy("good.iso")).await.unwrap();
    assert_eq!((rig.commands().len(), grants.granted()), (5, 5));
}
